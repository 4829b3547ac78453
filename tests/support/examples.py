"""Running the programs in examples/ as a user does."""

import os
import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def python(*args, options=None):
    """What a new process prints. Its settings name the archive of these `*options`, if any."""
    settings = {f"S3STORE_{name.upper()}": str(value) for name, value in (options or {}).items()}
    command, environment = [sys.executable, *args], os.environ | settings
    return subprocess.check_output(command, env=environment, text=True, timeout=300)


def run_example(name, options=None):
    return python(EXAMPLES / f"{name}.py", options=options)
