"""A Portia plan that pauses for an answer, and a second process that gives it and resumes.

The plan calls no model, so the key is a placeholder and nothing is sent anywhere.
"""

import os
import subprocess
import sys
import tempfile

os.environ.setdefault("ANONYMIZED_TELEMETRY", "false")
os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")

from portia import Config, Input, PlanBuilderV2, Portia, StepOutput

from s3store.integrations.portia import attach


def order(rows: int, per_row: int) -> dict[str, int]:
    return {"saplings": rows * per_row}


PLAN = (
    PlanBuilderV2("Order saplings")
    .input(name="rows")
    .user_input(message="How many in a row?", options=[10, 20])
    .function_step(function=order, args={"rows": Input("rows"), "per_row": StepOutput(0)})
    .build()
)


def connect(url: str) -> Portia:
    config = Config.from_default(
        llm_provider="openai",
        openai_api_key="placeholder",
        portia_api_key=None,
        storage_class="MEMORY",
        default_log_level="ERROR",
    )
    portia = Portia(config, tools=[])
    attach(portia, url)
    return portia


def start(url: str) -> None:
    portia = connect(url)
    run = portia.run_plan(PLAN, plan_run_inputs={"rows": 5})
    print(run.state.value, run.get_outstanding_clarifications()[0].user_guidance, flush=True)

    subprocess.run([sys.executable, __file__, url, str(run.id)], check=True)

    run = portia.storage.get_plan_run(run.id)
    print(run.state.value, run.outputs.final_output.get_value())


def resume(url: str, id: str) -> None:
    portia = connect(url)
    run = portia.storage.get_plan_run(id)
    [question] = run.get_outstanding_clarifications()
    portia.resume(portia.resolve_clarification(question, 20, run), plan=PLAN)


if __name__ == "__main__":
    if sys.argv[1:]:
        resume(*sys.argv[1:])
    else:
        with tempfile.TemporaryDirectory() as folder:
            start(os.environ.get("S3STORE_URL", folder))
