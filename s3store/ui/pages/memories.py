"""Memories: the namespaces of all memory stores, and the items at and under one."""

from starlette.responses import Response

from s3store import Memory, NotFoundError, Page
from s3store.ui.pages._shared import listing
from s3store.ui.visit import PAGE_SIZE, Visit


def index(visit: Visit) -> Response:
    """The list of namespaces."""
    return listing(visit, "memory", visit.archive.memories.list)


def show(visit: Visit) -> Response:
    """The items of the namespace with an `id`, or those under any `prefix` of a `store`."""
    memories, key, start = visit.archive.memories, visit.query.get("key"), visit.number("cursor")
    if "id" in visit.query:
        info = memories.info(visit["id"])
        store, prefix = memories.open(info.store), info.namespace
    else:
        labels = visit.query.get("prefix", "").split(".")
        store, prefix = memories.open(visit["store"]), tuple(filter(None, labels))
    if key:
        if not (items := [*filter(None, store.get([(prefix, key)]))]):
            raise NotFoundError(f"The namespace {'.'.join(prefix)!r} has no item {key!r}.")
    elif visit.wants_json:
        items = store.search(prefix, limit=2**30)
    else:
        items = store.search(prefix, limit=PAGE_SIZE + 1, offset=start)
    if visit.wants_json:
        return visit.download(".".join((store.name, *prefix)), [*map(_document, items)])
    page = Page(items[:PAGE_SIZE], str(start + PAGE_SIZE) if len(items) > PAGE_SIZE else None)
    return visit.render("memory", store=store.name, prefix=prefix, page=page)


def _document(memory: Memory) -> dict[str, object]:
    fields = "key", "value", "created_at", "updated_at"
    ttl = None if memory.ttl is None else memory.ttl.total_seconds()
    return {"namespace": [*memory.namespace], **{f: getattr(memory, f) for f in fields}, "ttl": ttl}
