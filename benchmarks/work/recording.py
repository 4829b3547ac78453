"""What recording costs the agent's own thread, while the recorder's threads do their work."""

import time
from statistics import median, quantiles
from uuid import uuid4

from langchain_core.messages import ToolMessage

from s3store.integrations.langgraph import LangGraphRecorder
from tests.support.prose import prose


def events(bench):
    """Time the callback that ends a tool call, which is the one that is given the output."""
    recorder = LangGraphRecorder(bench.archive())
    text = prose(0, bench.size(5_000_000))
    rows = [{"id": n, "name": f"row {n}"} for n in range(bench.size(100_000))]
    for label, output, calls, pause in (
        ("a tool's output of 1 KB", ToolMessage(text[:1000], tool_call_id="c"), 1000, 0.002),
        ("a text of 5 MB", ToolMessage(text, tool_call_id="c"), 20, 0.2),
        ("a list of 100,000 dicts", rows, 10, 0.5),
    ):
        run, calls, took, cpu = uuid4(), bench.size(calls), [], []
        with bench.timed(label, calls) as sample:
            recorder.on_chain_start(None, {}, run_id=run)
            for _ in range(calls):
                ids = {"run_id": uuid4(), "parent_run_id": run}
                recorder.on_tool_start({"name": "read"}, "", **ids)
                time.sleep(pause)
                began, used = time.perf_counter(), time.thread_time()
                recorder.on_tool_end(output, **ids)
                took.append(time.perf_counter() - began)
                cpu.append(time.thread_time() - used)
            recorder.on_chain_end({}, run_id=run)
            assert recorder.force_flush(120_000)
            sample.seconds, sample.cpu = median(took), median(cpu)
            slow = quantiles(took, n=100, method="inclusive")[-1]
            sample.figures = {"tail": slow}
        assert len(recorder.archive.runs.tool_calls(str(run))) == calls
    assert not recorder.stats().lost
