"""The stored form of a pending write's value, which may borrow its large parts from a state.

A subgraph returns its whole state, so without this each of its calls would store the whole chat.
Such a value is `["$shared", reference, rest, loans]`. No other value starts with that tag.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from s3store import codec
from s3store.codec import Tree
from s3store.collections.checkpoints import lenders
from s3store.errors import CorruptError
from s3store.journal import borrowing, documents, forms
from s3store.journal.delta import MisfitError
from s3store.journal.documents import Document, Ref
from s3store.journal.forms import Form
from s3store.journal.stored import Loans, Reference
from s3store.journal.view import View

_START = b'["$shared",'
_SHARED: Form[Any] = Form("a shared write", tuple[Literal["$shared"], Reference, Any, Loans])

StateOf = Callable[[Ref], Tree]


def share(view: View, value: Document, state: Ref | None = None) -> bytes:
    """The value's JSON, or a shorter form that borrows from `state` or else from any state."""
    tree, line = value
    if not borrowing.LEAST <= len(line) <= borrowing.MOST or line.startswith(_START):
        return line
    if state := state or next(lenders.find_states(view, tree), None):
        rest, loans = borrowing.borrow(documents.load(view, state), tree)
        if loans:
            return codec.dump_tree(["$shared", [*state], rest, loans])
    return line


def lender(view: View, line: bytes) -> Ref | None:
    """The state that a stored value borrows from, if any."""
    return Ref(*_parse(view, line)[1]) if line.startswith(_START) else None


def whole(view: View, line: bytes) -> Document:
    """A stored value, with all that it borrowed."""
    tree = _tree(view, line, None)
    return Document(tree, forms.dump(view.address.head, tree))


def load(view: View, line: bytes, state_of: StateOf | None = None) -> Any:
    """The value itself. `state_of` builds states, for a caller that has read them already."""
    return forms.VALUE.unpack(view.address.head, _tree(view, line, state_of))


def _tree(view: View, line: bytes, state_of: StateOf | None) -> Tree:
    if not line.startswith(_START):
        return forms.VALUE.parse(view.address.head, line)
    _, ref, rest, loans = _parse(view, line)
    state = (state_of or partial(documents.load, view))(Ref(*ref))
    try:
        borrowing.check_size(tree := borrowing.restore(state, rest, loans))
    except MisfitError as misfit:
        raise CorruptError(view.address.head, str(misfit)) from None
    return tree


def _parse(view: View, line: bytes) -> Any:
    return _SHARED.check(view.address.head, _SHARED.parse(view.address.head, line))
