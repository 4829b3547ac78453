import asyncio
import inspect
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from typing import get_type_hints

import pytest

import s3store
from s3store import ConflictError, NotFoundError, Run
from s3store.archive import as_archive
from s3store.tools.backend import resolve


def public(thing):
    return {name for name in dir(thing) if name[0] != "_"}


def pairs():
    """Each object of the sync interface, with its twin."""
    archive = s3store.open("memory://")
    found = {"archive": (archive, archive.aio)}
    found["store"] = archive.stores.open("s"), archive.aio.stores.open("s")
    found["memory store"] = archive.memories.open("m"), archive.aio.memories.open("m")
    for name in sorted(public(archive) - {"aio", "settings"}):
        if type(part := getattr(archive, name)).__module__.startswith("s3store."):
            found[name] = part, getattr(archive.aio, name, None)
    return found


@pytest.mark.parametrize("name", pairs())
def test_every_method_and_property_has_a_twin(name):
    sync, twin = pairs()[name]
    assert public(sync) - public(twin) <= {"aio", "kind"}
    assert twin.settings.url.startswith("memory://")
    for method in public(sync) & public(twin):
        if inspect.ismethod(ours := getattr(twin, method)):
            assert ours.__doc__ or not getattr(sync, method).__doc__, method
            theirs = inspect.signature(getattr(sync, method))
            assert [*inspect.signature(ours).parameters] == [*theirs.parameters], method


def test_signatures_say_what_a_twin_returns():
    runs = s3store.open("memory://").aio.runs
    assert inspect.signature(runs.history).return_annotation == AsyncIterator[Run]
    assert get_type_hints(runs.iter)["return"] == AsyncIterator[Run]
    assert inspect.signature(runs.lease).return_annotation == AbstractAsyncContextManager[None]
    assert inspect.iscoroutinefunction(runs.get)


async def test_a_twin_stands_for_its_archive():
    archive, backup = s3store.open("memory://").scope("ann"), s3store.open("memory://")
    await archive.aio.conversations.append("c", 1)
    assert as_archive(archive.aio) is archive
    assert (archive.aio.scope_names, archive.aio.stats()) == (("ann",), archive.stats())
    assert (await archive.aio.copy(backup.aio)).counts == {"conversation": 1}
    assert resolve(archive.aio) is archive.artifacts


async def test_collections(archive):
    aio = archive.aio.scope("ann")
    await asyncio.gather(*(aio.conversations.append("c", n) for n in range(40)))
    assert sorted(m.data for m in await aio.conversations.messages("c")) == [*range(40)]
    run = await aio.runs.save(Run(id="r"))
    assert [saved async for saved in aio.runs.history("r")] == [run]
    with pytest.raises(NotFoundError):
        await aio.runs.get("other")


async def test_a_lease_belongs_to_its_task(archive):
    runs, taken = archive.aio.runs, asyncio.Event()

    async def outsider():
        await taken.wait()
        await runs.update("r", error="outsider")

    other = asyncio.create_task(outsider())
    async with runs.lease("r"):
        await runs.save(Run(id="r"))
        taken.set()
        with pytest.raises(ConflictError):
            await other
    assert (await runs.update("r", error="free")).version == 2


async def test_more_waiters_than_threads_do_not_starve_the_holder():
    store = s3store.open("memory://").aio.stores.open("s")

    async def add():
        async with store.transaction(lock=True):
            await store.set("n", await store.get("n", 0) + 1)

    await asyncio.gather(*(add() for _ in range(150)))
    assert await store.get("n") == 150


async def test_transact_attach_and_rollback(archive):
    @archive.aio.stores.attach("s")
    async def main(request, store):
        async def add(store):
            await store.set("n", await store.get("n", 0) + request)

        await store.transact(add)

    await asyncio.gather(main(1), main(2), main(3))
    store = archive.aio.stores.open("s")
    with pytest.raises(KeyError):
        async with store.transaction():
            await store.clear()
            await store.delete("n")
    assert dict(await store.items()) == {"n": 6}


async def test_commits_that_wait_for_a_lock_do_not_starve_its_holder():
    store = s3store.open("memory://").aio.stores.open("s")
    locked, ready = asyncio.Event(), asyncio.Barrier(141)

    async def write(n):
        await locked.wait()
        async with store.transaction():
            await store.set(str(n), n)
            await ready.wait()

    writers = [asyncio.create_task(write(n)) for n in range(140)]
    async with store.transaction(lock=True):
        locked.set()
        await ready.wait()
        await asyncio.sleep(0.01)  # Every commit is now waiting, or in line for a thread.
        await store.set("holder", 1)
    await asyncio.gather(*writers)
    assert await store.count() == 141


async def test_an_abandoned_generator_gives_up_its_lease():
    runs = s3store.open("memory://").aio.runs

    async def stream():
        async with runs.lease("r"):
            yield

    abandoned = stream()
    await asyncio.ensure_future(anext(abandoned))
    await abandoned.aclose()
    assert (await runs.save(Run(id="r"))).version == 1


@pytest.mark.parametrize(
    "wrap", [iter, lambda pairs: type("Pairs", (), {"__iter__": lambda _: pairs})()]
)
async def test_a_write_from_within_the_argument_of_another_goes_to_its_own_store(wrap):
    archive = s3store.open("memory://")
    queue, done = archive.stores.open("queue"), archive.aio.stores.open("done")
    queue.update(a=1, b=2)
    await done.update(wrap((key, queue.pop(key)) for key in "ab"))
    assert (dict(queue), dict(done.sync)) == ({}, {"a": 1, "b": 2})
