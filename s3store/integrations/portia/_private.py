"""Everything that `attach` relies on and Portia does not promise.

Portia has no hook for sub-plans or for waiting, so `attach` replaces two methods of one `Portia`
object. If a name below is gone, the import fails, where a replacement would just never be called.
"""

from collections.abc import Callable
from typing import Any

from s3store.extras import private_name

_SDK = "portia-sdk-python"

SubPlanStep = private_name(_SDK, "portia.builder.sub_plan_step:SubPlanStep")
private_name(_SDK, "portia:Portia.resume_builder_plan")  # Every PlanV2, new or resumed, calls it.
private_name(_SDK, "portia:Portia.wait_for_ready")
if "sub_portia" not in SubPlanStep.model_fields:  # A field is no attribute of its class.
    private_name(_SDK, "portia.builder.sub_plan_step:SubPlanStep.sub_portia")


def wrap(portia: Any, resume: Callable[..., Any], wait: Callable[..., Any]) -> None:
    """Make this one object call the two functions in place of the two methods below."""
    vars(portia).update(resume_builder_plan=resume, wait_for_ready=wait)


def resume_builder_plan(portia: Any, *args: Any, **kwargs: Any) -> Any:
    """Call Portia's own method, which runs a `PlanV2`."""
    return type(portia).resume_builder_plan(portia, *args, **kwargs)


def wait_for_ready(portia: Any, *args: Any, **kwargs: Any) -> Any:
    """Call Portia's own method, which polls a run until its clarifications are answered."""
    return type(portia).wait_for_ready(portia, *args, **kwargs)


def runner_of(step: Any) -> Any:
    """The `Portia` that will run the step's sub-plan, or None if the step would make one."""
    return step.sub_portia


def with_runner(step: Any, runner: Any) -> Any:
    """A copy of the step whose sub-plan is run by `runner`."""
    return step.model_copy(update={"sub_portia": runner})
