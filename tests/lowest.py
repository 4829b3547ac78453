"""Run the examples on MinIO, for `make lowest`, in an environment that has no test tools.

With `core`, only what needs no framework runs. Frameworks demand newer versions of some of our
dependencies, so our own lower bounds can only be tried without them.
"""

import doctest
import os
import pkgutil
import sys
from contextlib import chdir
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import s3store.collections
from tests.support import servers
from tests.support.examples import EXAMPLES, python, run_example

NOT_INSTALLED = {"portia_clarification"}  # Portia is not on PyPI.
NEED_AN_EXTRA = {"s3store.collections.memories.vectors"}
DASHBOARD = """
import s3store, s3store.ui, threading, urllib.request

dashboard = s3store.ui.Dashboard(s3store.open())
threading.Thread(target=dashboard.serve, daemon=True).start()
for page in ("", "conversations", "runs"):
    urllib.request.urlopen(dashboard.url + page, timeout=60).read()
"""


def core(options):
    command = Path(sys.executable).with_name("s3store")
    for arguments in (["demo"], ["doctor"], ["check"], ["gc"], ["--help"]):
        python(command, *arguments, options=options)
    python("-c", DASHBOARD, options=options)
    run_example("artifact_tools", options)
    modules = pkgutil.walk_packages(s3store.collections.__path__, "s3store.collections.")
    names = sorted({module.name for module in modules} - NEED_AN_EXTRA)
    with TemporaryDirectory() as folder, chdir(folder):
        if sum(doctest.testmod(import_module(name)).failed for name in names):
            sys.exit("An example in a docstring failed.")


def frameworks(options):
    os.environ["PYTHONPATH"] = str(Path(__file__).parent / "support/tokens")
    python("-c", "import s3store.tools.mcp")
    for name in sorted({path.stem for path in EXAMPLES.glob("*.py")} - NOT_INSTALLED):
        print(name, flush=True)
        run_example(name, options | {"url": f"{options['url']}/{name}"})


if __name__ == "__main__":
    part = {"core": core, "frameworks": frameworks}[sys.argv[1]]
    servers.isolate()
    os.environ.update(servers.NO_TELEMETRY)
    with servers.minio_server() as endpoint:
        part({"url": f"s3://{servers.BUCKET}/lowest", "endpoint_url": endpoint})
