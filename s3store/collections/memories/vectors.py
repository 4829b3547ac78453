"""Ranking a namespace's items by the nearness of their vectors, exactly and in memory."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias

from pydantic import PositiveInt, StrictBytes

from s3store import codec
from s3store.collections.memories.items import VECTORS
from s3store.errors import CorruptError, InvalidValueError
from s3store.extras import requires
from s3store.journal.forms import Array, Form
from s3store.journal.layer import Row
from s3store.journal.view import View

with requires("langgraph"):
    import numpy

Vector = Sequence[float]
Floats: TypeAlias = numpy.ndarray[Any, Any]

_FLOAT = numpy.dtype("<f4")
_Stored: TypeAlias = Array[tuple[PositiveInt, StrictBytes]]
_STORED: Form[tuple[int, bytes]] = Form("an item's vectors", _Stored)


class _Table(NamedTuple):
    """A namespace's vectors, decoded. It is cached, and only changed rows are decoded again."""

    rows: list[Row]
    matrix: Floats
    lengths: Floats
    bounds: list[int]
    """Where each row's lines of `matrix` start, and where the last one's end."""


def encode(vectors: Sequence[Vector]) -> bytes:
    """One item's vectors as the value of a row."""
    matrix = checked(vectors)
    return codec.dumps([matrix.shape[1], matrix.tobytes()])


def checked(vectors: Sequence[Vector]) -> Floats:
    try:
        with numpy.errstate(over="ignore"):
            matrix = numpy.array(vectors, _FLOAT)
    except (TypeError, ValueError):
        matrix = numpy.empty((0, 0), _FLOAT)
    if matrix.ndim != 2 or not matrix.size or not numpy.isfinite(matrix).all():
        raise InvalidValueError("Vectors must be lists of finite numbers, all of one length.")
    return matrix


def _cosine(table: _Table, query: Floats) -> Floats:
    scale = table.lengths * numpy.linalg.norm(query)
    return numpy.asarray(_inner_product(table, query) / numpy.where(scale, scale, 1))


def _inner_product(table: _Table, query: Floats) -> Floats:
    # Not `@`, whose threads would spend more CPU on waiting than on this one pass.
    return numpy.asarray(numpy.einsum("ij,j->i", table.matrix, query))


def _l2(table: _Table, query: Floats) -> Floats:
    return numpy.asarray(-numpy.linalg.norm(table.matrix - query, axis=1))


Metric = Callable[[_Table, Floats], Floats]
METRICS: dict[str, Metric] = {"cosine": _cosine, "inner_product": _inner_product, "l2": _l2}


def nearest_first(view: View, query: Floats, metric: Metric) -> Iterator[tuple[str, float]]:
    """The key of each item that has vectors, with the score of its best."""
    if rows := view[VECTORS].rows():
        table = _table(view, rows, len(query))
        scores = numpy.maximum.reduceat(metric(table, query), table.bounds[:-1])
        order = numpy.argsort(-scores, kind="stable")
        yield from zip((rows[n].key for n in order.tolist()), scores[order].tolist(), strict=True)


def _table(view: View, rows: list[Row], dims: int) -> _Table:
    cache, slot = view.segments.cache, (view.address.head, VECTORS, dims)
    old: _Table | None = cache.get(slot)
    if old and old.rows == rows:
        return old
    known = {row.key: number for number, row in enumerate(old.rows)} if old else {}

    def lines(row: Row) -> Floats:
        if old and (number := known.get(row.key)) is not None and old.rows[number] == row:
            return old.matrix[old.bounds[number] : old.bounds[number + 1]]
        return _decode(view, row, dims)

    blocks = [*map(lines, rows)]
    matrix = numpy.concatenate(blocks)
    lengths = numpy.sqrt(numpy.einsum("ij,ij->i", matrix, matrix))
    table = _Table(rows, matrix, lengths, [0, *accumulate(map(len, blocks))])
    cache.put(slot, table, matrix.nbytes + sum(row.weight for row in rows))
    return table


def _decode(view: View, row: Row, dims: int) -> Floats:
    stored_dims, data = _STORED.load(view.address.head, row.value)
    if not data or len(data) % (stored_dims * _FLOAT.itemsize):
        raise CorruptError(view.address.head, "an item's vectors are cut short")
    if stored_dims != dims:
        raise InvalidValueError(
            f"The item {row.key!r} of the {view.address} has vectors of {stored_dims} dimensions, "
            f"and the query has {dims}. Write the item again with the present model."
        )
    return numpy.frombuffer(data, _FLOAT).reshape(-1, dims)
