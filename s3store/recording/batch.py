"""A run's events that are not stored yet, and how they become one commit."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import orjson

from s3store import codec, names
from s3store.archive import Archive
from s3store.collections.outputs import NewOutput, cut_for_run
from s3store.collections.runs import ModelCall, Run, ToolCall
from s3store.recording.content import Content

INLINE_BYTES = 64 * 1024
"""A larger value is stored as an output of the run, and a preview takes its place."""

Mask = Callable[[Any], Any]


class ContentField:
    """The content in one field of an event, on its way from the agent's value to the stored one.

    `prepare` masks it and cuts it to size. That happens once, however often its batch is sent.
    """

    def __init__(self, content: Content, prefix: str | None = None) -> None:
        self.content: Content | None = content
        """None once `value` is final."""
        self.value: Any = None
        self.output: NewOutput | None = None
        """If `value` is only a preview, the whole, until that is stored."""
        self.queued = False
        """Whether the backlog has counted its size. An open call's fields are added many times."""
        self._prefix = prefix
        """For an error, what goes before its masked text."""

    def leave_out(self, reason: str) -> None:
        """Store a note in place of the content."""
        self.content, self.value = None, f"{self._prefix or ''}[Left out: {reason}.]"

    def prepare(self, archive: Archive, run_id: str, mask: Mask | None) -> str | None:
        """Make `value` final. Returns the reason if any of the content had to be left out."""
        if self.content is None:
            return None
        step = "reading it"
        try:
            value = self.content.plain()
            if mask:
                step = "the mask"
                value = codec.lenient(mask(value))
            if self._prefix is not None:
                value = f"{self._prefix}{value}" or "Error"
            step, self.content = "storing it", None
            return self._fit(value, archive, run_id)
        except BaseException as error:  # Its message may quote what was to be masked.
            self.leave_out(reason := f"{step} raised {type(error).__name__}")
            return reason

    def _fit(self, value: Any, archive: Archive, run_id: str) -> str | None:
        # A call's input, output and error share one row, which must stay within the limit.
        room = min(INLINE_BYTES, archive.settings.record_max_bytes // 4)
        if not (type(value) is str and len(value) > room) and len(codec.dumps(value)) <= room:
            self.value = value
            return None
        if type(value) is not str:
            value = orjson.dumps(codec.to_jsonable(value), option=orjson.OPT_INDENT_2).decode()
        self.value, self.output = cut_for_run(archive.outputs, run_id, value, max(room // 8, 250))
        return None if self.output.whole else "it passed output_max_bytes"


@dataclass(slots=True)
class Event:
    """Some fields of a run, or all those of a call. Content is wrapped in a `ContentField`."""

    model: type[Run | ToolCall | ModelCall]
    fields: dict[str, Any] = field(default_factory=dict)

    def contents(self) -> list[ContentField]:
        """The fields that hold content."""
        return [value for value in self.fields.values() if isinstance(value, ContentField)]

    def values(self) -> dict[str, Any]:
        """The fields as they are stored, once the content is prepared."""
        return {k: v.value if isinstance(v, ContentField) else v for k, v in self.fields.items()}


@dataclass(eq=False)
class Batch:
    """What the next commit of one run will write."""

    run: Event = field(default_factory=lambda: Event(Run))
    calls: dict[str, Event] = field(default_factory=dict)
    size: int = 0
    """The bytes that it takes of the backlog."""

    def add(self, event: Event) -> None:
        """Add an event. It replaces earlier values of the same fields, or the same call."""
        if event.model is Run:
            self.run.fields |= event.fields
        else:
            self.calls[event.fields["id"]] = event

    def follow(self, earlier: "Batch") -> None:
        """Take over the events of an earlier batch, which could not be stored."""
        self.run.fields = earlier.run.fields | self.run.fields
        self.calls, self.size = earlier.calls | self.calls, earlier.size + self.size

    def contents(self) -> list[ContentField]:
        """The content of all its events."""
        return [each for event in (self.run, *self.calls.values()) for each in event.contents()]

    def changes(
        self, archive: Archive, run_id: str, mask: Mask | None, lose: Callable[[str], None]
    ) -> dict[str, Any]:
        """The events as `RunChanges`. What cannot be stored is left out, and told to `lose`."""
        for each in self.contents():
            if reason := each.prepare(archive, run_id, mask):
                lose(f"some content was left out, because {reason}")
        changes: dict[str, Any] = {"tool_calls": [], "model_calls": []}
        for name, value in self.run.values().items():
            try:
                Run(id=run_id, **{name: value})
                if name.endswith("_id"):
                    names.check_id(value)
                changes[name] = value
            except ValueError:
                del self.run.fields[name]
                lose(f"its {name} is not valid")
        for id, event in [*self.calls.items()]:
            try:
                call = event.model(**event.values())
                changes["tool_calls" if event.model is ToolCall else "model_calls"].append(call)
            except ValueError:
                del self.calls[id]
                lose(f"a {event.model.__name__} is not valid")
        return changes | {"outputs": [each.output for each in self.contents() if each.output]}
