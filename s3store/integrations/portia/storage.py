"""A Portia `Storage` that keeps plans, runs, tool calls, outputs and end users in an archive."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from s3store import NotFoundError, S3StoreError, aio
from s3store.archive import ArchiveLike, as_archive
from s3store.extras import requires
from s3store.integrations.portia.records import Document, Records

with requires("portia"):
    from portia import Portia
    from portia.builder.plan_v2 import PlanV2
    from portia.end_user import EndUser
    from portia.errors import PlanNotFoundError, PlanRunNotFoundError, StorageError
    from portia.execution_agents.output import AgentMemoryValue, LocalDataValue, Output
    from portia.plan import Plan
    from portia.plan_run import PlanRun, PlanRunState
    from portia.prefixed_uuid import PlanRunUUID, PlanUUID
    from portia.storage import PlanRunListResponse, Storage
    from portia.tool_call import ToolCallRecord

    from s3store.integrations.portia import _private


class PortiaStorage(Storage):  # type: ignore[misc, unused-ignore]
    """Keeps Portia's plans, runs, tool calls, outputs and end users in an archive or at a URL.

    Set it as `portia.storage`, or call `attach`, which also covers sub-plans. Every failure of the
    archive is raised as Portia's `StorageError`, with s3store's error as its cause.
    """

    def __init__(self, archive: ArchiveLike = None) -> None:
        self.archive = as_archive(archive)
        self._records = Records(self.archive)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.archive,)

    def save_plan(self, plan: Plan) -> None:
        """Store the plan, in place of any other with its id."""
        with _errors():
            self._records.save_plan(plan)

    def get_plan(self, plan_id: PlanUUID) -> Plan:
        """Return the plan, or raise `PlanNotFoundError`."""
        with _errors(absent=PlanNotFoundError(plan_id)):
            return self._records.plan(str(plan_id), Plan.model_validate)

    def get_plan_by_query(self, query: str) -> Plan:
        """Return the first plan that was saved with exactly this query."""
        with _errors():
            return self._records.plan_by_query(query, Plan.model_validate)

    def plan_exists(self, plan_id: PlanUUID) -> bool:
        """Say whether Portia has saved a plan with this id."""
        try:
            self.get_plan(plan_id)
        except PlanNotFoundError:
            return False
        return True

    def save_plan_run(self, plan_run: PlanRun) -> None:
        """Store the run, unless it has changed since this object of it was read or saved."""
        with _errors():
            self._records.save_run(plan_run)

    def get_plan_run(self, plan_run_id: PlanRunUUID) -> PlanRun:
        """Return the run, or raise `PlanRunNotFoundError`."""
        with _errors(absent=PlanRunNotFoundError(plan_run_id)):
            return self._records.run(str(plan_run_id), _plan_run)

    def get_plan_runs(
        self, run_state: PlanRunState | None = None, page: int | None = None
    ) -> PlanRunListResponse:
        """List Portia's runs, oldest first: all of them, or a page of 50 from `page=1`."""
        state = getattr(run_state, "value", run_state)
        with _errors():
            return PlanRunListResponse(**self._records.runs(state, page, _plan_run))

    def save_tool_call(self, tool_call: ToolCallRecord) -> None:
        """Add the call to the tool calls of its run."""
        with _errors():
            self._records.save_tool_call(tool_call)

    def save_end_user(self, end_user: EndUser) -> EndUser:
        """Store the user, merging `additional_data` with what is stored."""
        with _errors():
            stored = self._records.save_end_user(end_user)
        for key, value in stored["additional_data"].items():
            end_user.additional_data.setdefault(key, value)  # Another thread may be changing it.
        return end_user

    def get_end_user(self, external_id: str) -> EndUser | None:
        """Return the user, or None if there is none."""
        with _errors():
            stored = self._records.end_user(external_id)
        return EndUser.model_construct(**stored) if stored else None

    def save_plan_run_output(
        self, output_name: str, output: Output, plan_run_id: PlanRunUUID
    ) -> Output:
        """Keep a large output beside its run, and return a reference to it."""
        if isinstance(output, AgentMemoryValue):
            return output
        with _errors():
            self._records.save_output(str(plan_run_id), output_name, output)
        summary = output.get_summary() or ""
        return AgentMemoryValue(output_name=output_name, plan_run_id=plan_run_id, summary=summary)

    def get_plan_run_output(self, output_name: str, plan_run_id: PlanRunUUID) -> LocalDataValue:
        """Return an output that `save_plan_run_output` kept."""
        with _errors():
            return LocalDataValue.model_validate(
                self._records.output(str(plan_run_id), output_name)
            )

    # The async reads are inherited. The inherited saves would go on after they were cancelled.

    async def asave_plan(self, plan: Plan) -> None:
        """See `save_plan`."""
        await aio.call(self.save_plan, plan)

    async def asave_plan_run(self, plan_run: PlanRun) -> None:
        """See `save_plan_run`."""
        await aio.call(self.save_plan_run, plan_run)

    async def asave_tool_call(self, tool_call: ToolCallRecord) -> None:
        """See `save_tool_call`."""
        await aio.call(self.save_tool_call, tool_call)

    async def asave_end_user(self, end_user: EndUser) -> EndUser:
        """See `save_end_user`."""
        return await aio.call(self.save_end_user, end_user)

    async def asave_plan_run_output(
        self, output_name: str, output: Output, plan_run_id: PlanRunUUID
    ) -> Output:
        """See `save_plan_run_output`."""
        return await aio.call(self.save_plan_run_output, output_name, output, plan_run_id)


def attach(portia: Portia, archive: PortiaStorage | ArchiveLike = None) -> PortiaStorage:
    """Make `portia` keep everything in the archive, its sub-plans too. Returns its storage."""
    storage = archive if isinstance(archive, PortiaStorage) else PortiaStorage(archive)
    portia.storage = storage
    _private.wrap(
        portia,
        partial(_resume_builder_plan, portia, storage),
        partial(_wait_for_ready, portia, storage),
    )
    return storage


async def _resume_builder_plan(
    portia: Portia, storage: PortiaStorage, plan: PlanV2, *args: Any, **kwargs: Any
) -> PlanRun:
    """Run a `PlanV2` so that its sub-plans use the archive, and not Portia's default storage.

    The caller's plan is left alone: it may be run next by a `Portia` with another archive.
    """

    def covered(step: Any) -> Any:
        if not isinstance(step, _private.SubPlanStep):
            return step
        runner = _private.runner_of(step) or portia
        if not isinstance(runner.storage, PortiaStorage):
            attach(runner := copy.copy(runner), storage)
        return _private.with_runner(step, runner)

    plan = plan.model_copy(update={"steps": [covered(step) for step in plan.steps]})
    return await _private.resume_builder_plan(portia, plan, *args, **kwargs)


def _wait_for_ready(
    portia: Portia, storage: PortiaStorage, plan_run: PlanRun, *args: Any, **kwargs: Any
) -> PlanRun:
    """Wait for answers, then update the object that waited, since a `PlanV2` goes on with it."""
    ready = _private.wait_for_ready(portia, plan_run, *args, **kwargs)
    vars(plan_run).update(vars(ready), structured_output_schema=plan_run.structured_output_schema)
    if ready is not plan_run:
        storage._records.caught_up(plan_run, ready)
    return plan_run


def _plan_run(document: Document) -> PlanRun:
    # The outputs are validated too, which gives a class to any whose own is not loaded here.
    return PlanRun.model_validate(document | {"outputs": dict(document["outputs"])})


@contextmanager
def _errors(absent: Exception | None = None) -> Iterator[None]:
    try:
        yield
    except S3StoreError as error:
        if absent and isinstance(error, NotFoundError):
            raise absent from None
        raise StorageError(error) from error
