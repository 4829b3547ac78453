import asyncio
import inspect

import pytest

import s3store
from s3store import ConflictError, NotFoundError, Run

COLLECTIONS = ["artifacts", "checkpoints", "conversations", "outputs", "plans", "runs", "stores"]


def public(thing):
    return {name for name, _ in inspect.getmembers(thing, callable) if name[0] != "_"}


@pytest.mark.parametrize("name", COLLECTIONS)
def test_every_method_has_a_twin(name):
    archive = s3store.open("memory://")
    assert public(getattr(archive, name)) == public(getattr(archive.aio, name))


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
