"""The demo's agent. It needs no model, and keeps nothing between steps outside the archive.

Every write of a step has an id that follows from the step's number, and the run's save comes
last. So a step that was cut short can be done again, and replaces what it left.
"""

import re
import sysconfig
import time
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from s3store import Archive, Plan, Run, RunState, ToolCall

QUERY = "Where does Python's standard library admit to unfinished work?"
REPORT = "report.md"
PATTERN = r"#.*?\b(TODO|FIXME|XXX)\b"
BATCHES = 6
SKIPPED = {"site-packages", "dist-packages", "test", "__pycache__"}


def start(archive: Archive, id: str) -> Plan:
    """Archive the question, the plan and a run that has not begun, all under one id."""
    steps = [
        _step("Look for a ready list.", "read_file", path="TODO.txt"),
        _step("List the source files.", "list_files", suffix=".py"),
        *(
            _step(f"Search batch {n} of {BATCHES}.", "search", pattern=PATTERN, batch=n)
            for n in range(1, BATCHES + 1)
        ),
        _step("Write the report.", "write_report", name=REPORT),
    ]
    data = {"folder": sysconfig.get_path("stdlib"), "steps": steps}
    plan = archive.plans.save(Plan(id=id, query=QUERY, data=data))
    question = [{"type": "text", "text": QUERY}]
    archive.conversations.append(id, {"role": "user"}, question, metadata={"title": QUERY})
    archive.checkpoints.save(id, "step-0", {"files": 0, "notes": {}})
    archive.runs.save(Run(id=id, plan_id=id, conversation_id=id, data={"steps_done": 0}))
    return plan


def _step(intent: str, tool: str, **input: Any) -> dict[str, Any]:
    return {"intent": intent, "tool": tool, "input": input}


class Agent:
    """Carries on with a run from the last step that the archive has."""

    def __init__(self, archive: Archive, id: str) -> None:
        self.archive, self.id = archive, id
        self.run = archive.runs.get(id)
        plan = archive.plans.get(id).data
        self.folder, self.steps = Path(plan["folder"]), plan["steps"]
        self.state = archive.checkpoints.get(id, f"step-{self.run.data['steps_done']}").state

    def work(self, midway: Callable[[], object], done: Callable[[ToolCall], object]) -> None:
        """Do the steps that are left, calling `midway` inside each and `done` after it."""
        for number in range(self.run.data["steps_done"] + 1, len(self.steps) + 1):
            call = self._announce(number)
            midway()
            call = self._execute(call)
            self._commit(number, call)
            done(call)

    def read_file(self, path: str) -> str:
        return (self.folder / path).read_text(encoding="utf-8")

    def list_files(self, suffix: str) -> str:
        names = sorted(
            path.relative_to(self.folder).as_posix()
            for entry in self.folder.iterdir()
            if entry.name not in SKIPPED
            for path in (entry, *entry.rglob("*"))
            if path.suffix == suffix and path.is_file()
        )
        self.archive.outputs.save(f"{self.id}-files", "\n".join(names))
        self.state["files"] = len(names)
        return f"{len(names)} files, listed in the output {self.id}-files"

    def search(self, pattern: str, batch: int) -> str:
        size = -(-self.state["files"] // BATCHES)
        names = self.archive.outputs.read(f"{self.id}-files", offset=(batch - 1) * size, limit=size)
        matches, found = re.compile(pattern).search, []
        for name in names.splitlines():
            text = (self.folder / name).read_text(encoding="utf-8", errors="replace")
            lines = enumerate(text.split("\n"), 1)
            if notes := [f"{name}:{n}: {line.strip()}" for n, line in lines if matches(line)]:
                self.state["notes"][name] = len(notes)
                found += notes
        return "\n".join([f"{len(found)} notes", *found])

    def write_report(self, name: str) -> str:
        notes = Counter(self.state["notes"])
        summary = (
            f"{notes.total()} TODO, FIXME and XXX notes "
            f"in {len(notes)} of {self.state['files']} files."
        )
        rows = "".join(f"| {count:5} | {file} |\n" for file, count in notes.most_common(5))
        report = f"# {QUERY}\n\n{summary}\n\n| Notes | File |\n|------:|------|\n{rows}"
        self.archive.artifacts.put(self.id, name, report, "text/markdown")
        return summary

    def _announce(self, number: int) -> ToolCall:
        step = self.steps[number - 1]
        parts = [
            {"type": "text", "text": step["intent"]},
            {"type": "tool_call", "tool": step["tool"], "input": step["input"]},
        ]
        self.archive.conversations.append(
            self.id, {"role": "assistant"}, parts, id=f"call-{number}"
        )
        call = ToolCall(
            id=f"step-{number}",
            step=number,
            tool_name=step["tool"],
            input=step["input"],
            status="IN_PROGRESS",
            started_at=datetime.now(UTC),
        )
        return self.archive.runs.add_tool_call(self.id, call)

    def _execute(self, call: ToolCall) -> ToolCall:
        began = time.perf_counter()
        outcome: dict[str, Any]
        try:
            text = getattr(self, call.tool_name)(**call.input)
        except FileNotFoundError as error:
            if call.tool_name != "read_file":  # The one step that the plan can do without.
                raise
            outcome = {"status": "FAILED", "error": f"{error.strerror}: {call.input['path']}"}
        else:
            cut = self.archive.outputs.truncate(text, max_lines=8, conversation_id=self.id)
            metadata = {"output_id": cut.id} if cut.id else {}
            outcome = {"status": "SUCCESS", "output": cut.preview, "metadata": metadata}
        return call.model_copy(update={**outcome, "duration": time.perf_counter() - began})

    def _commit(self, number: int, call: ToolCall) -> None:
        archive, last = self.archive, number == len(self.steps)
        result = {"type": "tool_result", "text": call.error or call.output}
        data = {"role": "tool", "tool": call.tool_name, "status": call.status}
        archive.conversations.append(self.id, data, [result], id=f"result-{number}")
        if last:
            answer = [{"type": "text", "text": call.output}, {"type": "artifact", "name": REPORT}]
            archive.conversations.append(self.id, {"role": "assistant"}, answer, id="answer")
        archive.checkpoints.save(self.id, f"step-{number}", self.state, parent=f"step-{number - 1}")
        self.run = archive.runs.update(
            self.id,
            state=RunState.COMPLETE if last else RunState.IN_PROGRESS,
            data={"steps_done": number},
            tool_calls=[call],
            if_version=self.run.version,
        )
