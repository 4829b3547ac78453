"""A project's folder: in, out, searched, and edited. Its files are Python's own library."""

import filecmp
import functools
import sysconfig
from pathlib import Path

from benchmarks.bench import Objects


@functools.cache
def _sources(count):
    """Real source files, which come to 13 KB each on average."""
    library = Path(sysconfig.get_path("stdlib"))
    paths = (p for p in sorted(library.rglob("*.py")) if "site-packages" not in p.parts)
    chosen, size = {}, 0
    for path in paths:
        data = path.read_bytes()
        if (
            data.isascii()
            and len(chosen) < count
            and abs(size + len(data) - 13_000 * (len(chosen) + 1)) < 60_000
        ):
            chosen[str(path.relative_to(library))], size = data, size + len(data)
    return chosen


def ours(bench, count):
    from s3store.integrations.deepagents import DeepAgentsBackend

    _through_backend(bench, count, lambda: DeepAgentsBackend(bench.archive(), "c"))


def peer(bench, count):
    from deepagents_contrib_aws import S3Backend

    _through_backend(
        bench, count, lambda: S3Backend(bench.bucket, bench.prefix, client=bench.boto())
    )


def _through_backend(bench, count, connect):
    files = {f"/{path}": data for path, data in _sources(bench.size(count)).items()}
    backend = connect()
    with bench.timed("upload"):
        assert not any(response.error for response in backend.upload_files([*files.items()]))
    backend = connect()
    with bench.timed("download"):
        responses = backend.download_files([*files])
    assert {response.path: response.content for response in responses} == files
    backend = connect()
    with bench.timed("grep"):
        if hasattr(backend, "grep_raw"):  # The peer has the method of an earlier protocol.
            matches = backend.grep_raw("import os", "/")
        else:
            matches = backend.grep("import os", "/").matches
    assert {match["path"] for match in matches} == {p for p in files if b"import os" in files[p]}


def write(project, count):
    """Beyond 500, the same files come again in other folders, each with a line of its own."""
    sources, paths = [*_sources(500).items()], []
    for n in range(count):
        path, data = sources[n % len(sources)]
        paths.append(path := f"{n // len(sources)}/{path}")
        (project / path).parent.mkdir(parents=True, exist_ok=True)
        (project / path).write_bytes(b"# %d\n%b" % (n, data))
    return paths


def edit(project, paths):
    for path in paths:
        with (project / path).open("a") as file:
            file.write("# Edited.\n")


def folder(bench, count):
    project, copy = (bench.folder / f"{bench.prefix}.{way}" for way in ("in", "out"))
    paths = write(project, bench.size(count, least=3))
    workspace = bench.archive().workspaces.open("c")
    with bench.timed("snapshot"):
        workspace.snapshot(project)
    cold = bench.archive().workspaces.open("c")
    with bench.timed("restore"):
        cold.restore(copy)
    assert filecmp.cmpfiles(project, copy, paths, shallow=False)[0] == paths
    for turn in range(3):
        edit(project, paths[turn::7][:3])
        with bench.timed("edits"):
            workspace.snapshot(project)


def put(bench):
    """The least that three edited files could cost: one PUT of them, in one object."""
    objects, body = Objects(bench), b"".join([*_sources(500).values()][:3])
    for turn in range(3):
        with bench.timed("edits"):
            objects.put(str(turn), body)
