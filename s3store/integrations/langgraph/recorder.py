"""A callback handler that records LangGraph's and LangChain's invocations as runs.

LangChain reports a tree of steps. Its root is a run, each graph below that is a child run, and
each tool and model is a call of the nearest run above it.
"""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Unpack
from uuid import UUID

from langchain_core.messages import ToolCall
from langchain_core.outputs import LLMResult
from langgraph.callbacks import GraphCallbackHandler, GraphInterruptEvent
from langgraph.errors import GraphDrained, GraphInterrupt, ParentCommand

from s3store import Archive, RunState
from s3store.archive import ArchiveLike
from s3store.integrations.langgraph import _private, _recorded
from s3store.integrations.langgraph.saver import LangGraphSaver
from s3store.recording import OpenCall, Options, RecordedRun, Recorder, guarded

_NODE_TAG = "graph:step:"


@dataclass(eq=False)
class _Invocation:
    """A step that is a run."""

    id: UUID
    run: RecordedRun
    parent: "_Invocation | None"
    is_graph: bool = False
    interrupts: list[Any] | None = None
    """What it asks for, once it has been interrupted."""
    requested: dict[str | None, ToolCall] = field(default_factory=dict)
    """The tool calls that its models have asked for, and that have not begun."""
    steps: set[UUID] = field(default_factory=set)


@dataclass(slots=True)
class _Step:
    """A chain, node, tool or model that has started and not ended."""

    within: _Invocation
    name: str | None
    input: Any
    is_node: bool
    started_at: datetime
    archive: Archive | None
    """Where it keeps its checkpoints, should it turn out to be a graph."""
    call: OpenCall | None = None


class LangGraphRecorder(Recorder, GraphCallbackHandler):
    """Records each invocation of a graph, an agent or any runnable as a run. Give it as a callback.

    It takes the options of `s3store.recording.Recorder`. Any number of invocations may share one.

    >>> from langchain_core.language_models import FakeListChatModel
    >>> recorder = LangGraphRecorder("memory://")
    >>> _ = FakeListChatModel(responses=["Hi"]).invoke("Hello", {"callbacks": [recorder]})
    >>> recorder.force_flush()
    True
    >>> [run.output for run in recorder.archive.runs.list(state="COMPLETE")]
    [{'role': 'assistant', 'content': 'Hi'}]
    """

    # On a pool's thread, a callback would see neither the recording scope nor the graph's stack.
    run_inline = True

    def __init__(self, archive: ArchiveLike = None, **options: Unpack[Options]) -> None:
        super().__init__(archive, **options)
        _private.check_for_recorder()
        self._steps: dict[UUID | None, _Step] = {}

    @guarded
    def on_chain_start(self, serialized: Any, inputs: Any, **event: Any) -> None:
        """Begin a step, which may be a run."""
        self._begin(serialized, inputs, event)

    @guarded
    def on_retriever_start(self, serialized: Any, query: str, **event: Any) -> None:
        """Begin a step, like a chain."""
        self._begin(serialized, query, event)

    @guarded
    def on_tool_start(self, serialized: Any, input_str: str, **event: Any) -> None:
        """Begin a tool call."""
        input = input_str if event.get("inputs") is None else event["inputs"]
        step, call_id = self._begin(serialized, input, event), event.get("tool_call_id")
        name, requested = (serialized or {}).get("name") or step.name, step.within.requested
        if call_id is None:  # A node may pass a tool only its arguments.
            call_id = next((id for id, call in [*requested.items()] if call["name"] == name), None)
        requested.pop(call_id, None)
        step.call = step.within.run.begin_tool_call(
            name or "tool",
            id=str(event["run_id"]),
            input=_recorded.content(input),
            step=(event.get("metadata") or {}).get("langgraph_step"),
            metadata=call_id and {"call_id": call_id},
        )

    @guarded
    def on_chat_model_start(self, serialized: Any, messages: Any, **event: Any) -> None:
        """Begin a model call."""
        step, about = self._begin(serialized, messages[0], event), event.get("metadata") or {}
        step.call = step.within.run.begin_model_call(
            id=str(event["run_id"]),
            model=about.get("ls_model_name") or step.name,
            provider=about.get("ls_provider"),
        )

    def on_llm_start(self, serialized: Any, prompts: Any, **event: Any) -> None:
        """Begin a call of a model that completes text."""
        self.on_chat_model_start(serialized, prompts, **event)

    @guarded
    def on_chain_end(self, outputs: Any, *, run_id: UUID, **event: Any) -> None:
        """End a step, and its run if it is one."""
        if not (step := self._steps.get(run_id)):
            return
        # A call of an unknown tool, or one that middleware refuses, shows only in its answer.
        if step.is_node and (requested := step.within.requested):
            for message in [*_recorded.tool_messages(outputs)][::-1]:
                if call := requested.pop(message.tool_call_id, None):
                    fields = {"input": call["args"], "metadata": {"call_id": call["id"]}}
                    step.within.run.tool_call(
                        call["name"], **fields, **_recorded.result_of(message)
                    )
        if step.within.id == run_id and "inputs" in event:  # A streamed input is whole only now.
            step.within.run.update(input=_recorded.content(event["inputs"]))
        self._end(run_id, outputs)

    def on_retriever_end(self, documents: Any, **event: Any) -> None:
        """End a step, like a chain."""
        self.on_chain_end(documents, **event)

    @guarded
    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        """End a tool call, which has failed if its message says so."""
        if (step := self._steps.get(run_id)) and step.call:
            call_id = step.call.fields.get("metadata", {}).get("call_id")
            answers = _recorded.tool_messages(output)
            message = next((m for m in answers if m is output or m.tool_call_id == call_id), None)
            if message:
                step.call.finish(**_recorded.result_of(message))
            else:  # A tool that is given no call's id answers without a message.
                answer = _recorded.content(output)
                step.call.finish(
                    output=answer, error=output if _private.tool_has_failed() else None
                )
            self._end(run_id, output)

    @guarded
    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        """End a model call, with its tokens."""
        if (step := self._steps.get(run_id)) and step.call:
            step.call.finish(**_recorded.usage_of(response))
            answer = _recorded.answer_of(response)
            step.within.requested |= {c["id"]: c for c in getattr(answer, "tool_calls", ())}
            self._end(run_id, answer)

    @guarded
    def on_chain_error(self, error: BaseException, *, run_id: UUID, **event: Any) -> None:
        """End a step that raised. LangGraph also raises to pause, or to jump to a parent."""
        if not (step := self._steps.get(run_id)):
            return
        state, output = None, None
        if isinstance(error, GraphInterrupt):
            state = RunState.NEED_CLARIFICATION
            step.within.interrupts = [asked.value for asked in error.args[0]] if error.args else []
        elif isinstance(error, GraphDrained):
            state = RunState.READY_TO_RESUME
        elif isinstance(error, ParentCommand):
            state, output = RunState.COMPLETE, error.args[0]
        elif isinstance(error, GeneratorExit) and step.within.interrupts is not None:
            state = RunState.NEED_CLARIFICATION  # The caller left the stream at its interrupt.
        if step.call:
            usage = _recorded.usage_of(event["response"]) if "response" in event else {}
            status = None if state is RunState.COMPLETE else state
            step.call.finish(status, error=None if state else error, **usage)
        self._end(run_id, output, state, None if state else error)

    on_tool_error = on_llm_error = on_retriever_error = on_chain_error

    @guarded
    def on_interrupt(self, event: GraphInterruptEvent) -> None:
        """Note that a graph is about to end with a question, as will any chain that wraps it."""
        step = self._steps.get(event.run_id)
        invocation = step.within if step else None
        while invocation:
            invocation.interrupts = [asked.value for asked in event.interrupts]
            parent = invocation.parent
            invocation = parent if parent and not parent.is_graph else None

    def _begin(self, serialized: Any, input: Any, event: dict[str, Any]) -> _Step:
        id, about = event["run_id"], event.get("metadata") or {}
        name = event.get("name") or (serialized or {}).get("name")
        is_node = any(tag.startswith(_NODE_TAG) for tag in event.get("tags") or ())
        if not (above := self._steps.get(event.get("parent_run_id"))):
            within = self._start(id, None, about, name=name, input=_recorded.content(input))
        elif is_node and not above.is_node:
            within = self._graph(event["parent_run_id"], above, about)
        else:
            within = above.within
        saver = None if is_node else _private.checkpointer()
        archive = saver.archive if isinstance(saver, LangGraphSaver) else None
        if archive and not within.is_graph:
            within.run.place(archive)
        self._steps[id] = step = _Step(within, name, input, is_node, datetime.now(UTC), archive)
        within.steps.add(id)
        return step

    def _graph(self, id: UUID, step: _Step, about: dict[str, Any]) -> _Invocation:
        """The run of a graph. Nothing but the start of a node shows that a step is a graph."""
        with self.backlog.lock:  # Its first nodes may start at once, on several threads.
            if (parent := step.within).id != id:
                parent.steps.discard(id)
                step.within = self._start(
                    id,
                    parent,
                    about,
                    archive=step.archive,
                    name=step.name,
                    input=_recorded.latest(step.input),
                    started_at=step.started_at,
                )
        step.within.is_graph = True
        return step.within

    def _start(
        self, id: UUID, parent: _Invocation | None, about: dict[str, Any], **fields: Any
    ) -> _Invocation:
        thread_id = about.get("thread_id")
        run = self.start(
            id=str(id),
            parent=parent.run if parent else None,
            conversation_id=None if thread_id is None else str(thread_id),
            metadata={"framework": "langgraph"},
            **fields,
        )
        # A chain that wraps a graph is not told of the thread.
        if parent and not parent.is_graph and parent.run.conversation_id is None:
            parent.run.update(conversation_id=run.conversation_id)
        return _Invocation(id, run, parent)

    def _end(
        self,
        id: UUID,
        output: Any,
        state: RunState | None = None,
        error: BaseException | None = None,
    ) -> None:
        invocation = self._steps.pop(id).within
        invocation.steps.discard(id)
        if invocation.id != id:
            return
        for cancelled in [*invocation.steps]:  # Not every step that is cancelled reports its end.
            self._steps.pop(cancelled, None)
        if error is None and invocation.interrupts is not None:
            state, output = RunState.NEED_CLARIFICATION, {"interrupts": invocation.interrupts}
        invocation.run.finish(state, output=_recorded.latest(output), error=error)
