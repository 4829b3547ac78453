"""A model saves a file in one workspace, and gets it back in another.

The calls stand in for a model's: give it `tools.specs("openai")` or `tools.specs("anthropic")`,
and pass what it asks for to `tools.call`.
"""

import os
import tempfile
from pathlib import Path

import s3store

with (
    tempfile.TemporaryDirectory() as scratch,
    s3store.open(os.environ.get("S3STORE_URL") or Path(scratch, "archive")) as archive,
):
    with tempfile.TemporaryDirectory() as workspace:
        Path(workspace, "sales.csv").write_text("region,units\nnorth,120\n")
        tools = s3store.ArtifactTools("q3-review", workspace, archive.artifacts)
        print(tools.call("artifact_put", {"name": "data/sales.csv", "path": "sales.csv"}).output)

    # The first workspace is gone. The conversation's artifacts are not.
    with tempfile.TemporaryDirectory() as workspace:
        tools = s3store.ArtifactTools("q3-review", workspace, archive.artifacts)
        print(tools.call("artifact_list").output)
        tools.call("artifact_get", {"name": "data/sales.csv", "to_path": "in/sales.csv"})
        print(Path(workspace, "in/sales.csv").read_text(), end="")

        refused = tools.call("artifact_get", {"name": "data/sales.csv", "to_path": "../sales.csv"})
        print(f"{refused.status}: {refused.output}")
