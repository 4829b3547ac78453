"""Seeded races between workers that run a real framework on one session.

    python -m tests.frameworks [NAME...] --seeds 2000 [--first N] [--jobs 2]
    python -m tests.frameworks NAME --replay SEED

Each worker is a thread in a simulated process, which has its own engine and cache; in some seeds
the workers share one process. A scheduler holds every request before it lands and again before
its reply, lets one go at a time on a virtual clock, and injects the faults in `network.FAULTS`.

A scenario is a module in `scenarios/` with a function `scenario(world)`:

    from agents import Runner  # The scenario is skipped if its framework is not installed.

    def scenario(world):
        def work(worker):
            async def chat(turn):  # A plain function works too, but is never cancelled.
                session = OpenAISession(worker.archive, "s")
                await Runner.run(scripted_agent(world), turn.name, session=session)

            for _ in range(3):
                worker.turn(chat)  # Returns a `Turn`, with its outcome and its result or error.

        world.run(work)
        items = asyncio.run(OpenAISession(world.archive(), "s").get_items())
        world.check(item["content"] for item in items if item["role"] == "user")

- Draw choices from `world.rng` before the run, and from `worker.rng` during it.
- Call `world.pause()` or `await world.apause()` in scripted models and tools, so that other
  workers can get ahead there.
- Keep what a program would keep between turns in `worker.own(factory)` or
  `worker.shared(factory)`. A crash loses it, and the next turn runs in a new process.
- Assert whatever else must hold. Count what happened with `world.count("label")`, and list in the
  module's `EXERCISES` the labels, faults and outcomes that its quick set of `QUICK_SEEDS` must
  reach. By default these are all the faults, and the outcomes "acknowledged" and "unknown".

The scheduler moves only when every other thread sleeps, so a seed nearly always repeats. Threads
that a framework runs side by side, and its random ids, can still change the order. A verdict
never rests on timing: moving too early only makes some worker look slow.
"""
