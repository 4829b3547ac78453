import asyncio
import random
import threading
from urllib.parse import unquote

import pytest

pytest.importorskip("google.adk")

from google.adk.artifacts import FileArtifactService, InMemoryArtifactService
from google.adk.artifacts.artifact_util import get_artifact_uri
from google.adk.errors.input_validation_error import InputValidationError
from google.genai import types
from google.genai.types import Part

import s3store
from s3store.integrations.adk import AdkArtifactService
from tests.integrations.adk.support import ANN, HERE, PARTS, VALUES, outcome
from tests.support.buckets import in_forks

AS_JSON = {"inlineData": {"data": "QUJD", "mimeType": "text/csv"}}
FILENAMES = [
    "a",
    "a",
    "A",
    "a/b",
    "../a",
    "my résumé?.pdf",
    "",
    ".",
    "_/x",
    "x" * 700,
    "user:a",
    "user:user:a",
    "user:",
]


def any_call(rng, where, file, version, saved):
    calls = [
        ("save_artifact", file | saved),
        ("load_artifact", file | version),
        ("get_artifact_version", file | version),
        ("list_versions", file),
        ("list_artifact_versions", file),
        ("list_artifact_keys", where),
        ("delete_artifact", file),
    ]
    return rng.choices(calls, weights=[8, 8, 2, 1, 1, 2, 1])[0]


@pytest.mark.parametrize("seed", range(6))
async def test_artifacts_answer_as_adks_in_memory_service(memory, seed):
    rng, services = random.Random(seed), (AdkArtifactService(memory), InMemoryArtifactService())
    filenames = [*rng.sample(FILENAMES, 4), "user:a"]
    complete = [
        p
        for p in PARTS
        if not p.inline_data or None not in (p.inline_data.data, p.inline_data.mime_type)
    ]

    def comparable(answer):
        if isinstance(answer, list):
            return [*map(comparable, answer)]
        if hasattr(answer, "canonical_uri"):
            uri = answer.canonical_uri.partition("://")[2]
            return answer.version, answer.mime_type, answer.custom_metadata, uri
        return answer

    for step in range(500):
        where = {
            "app_name": "a",
            "user_id": rng.choice(["u"] * 8 + ["u/v", "../u"]),
            "session_id": rng.choice(["s"] * 5 + [None, None, "files", ""]),
        }
        file = where | {"filename": rng.choice(filenames)}
        version = {"version": rng.choice([None, None, -1, 0, 1, 2, 99])}
        uri = get_artifact_uri(
            "a", "u", rng.choice(filenames), rng.randrange(2), rng.choice(["s", None])
        )
        references = [
            Part(file_data=types.FileData(file_uri=u)) for u in (uri, uri, "artifact://x")
        ]
        saved = {
            "artifact": rng.choice([*complete, *references, AS_JSON]),
            "custom_metadata": rng.choice([None, {"k": rng.choice(VALUES)}]),
        }
        name, arguments = any_call(rng, where, file, version, saved)
        ours, theirs = [await outcome(getattr(service, name)(**arguments)) for service in services]
        assert comparable(ours) == comparable(theirs), (step, name, arguments)


@pytest.mark.parametrize("seed", range(4))
async def test_artifacts_answer_as_adks_file_service(memory, tmp_path, seed):
    rng, services = random.Random(seed), (AdkArtifactService(memory), FileArtifactService(tmp_path))
    names = ["a", "A", "a/b", "季度报告.pdf", "my résumé.txt", "a@1", "_/x", "user:a", "user:é ü"]
    # Only parts that the file service keeps whole: it drops all fields but the bytes or the text.
    parts = [
        *(Part(text=text) for text in ("", "é\r\n\x00")),
        *(Part.from_bytes(data=b"", mime_type=t) for t in ("a/b", "application/octet-stream")),
        Part.from_bytes(data=b"\xff", mime_type="tëxt\nplain"),
        Part(inline_data=types.Blob(data=b"x", display_name="X")),
        Part(inline_data=types.Blob(data=b"x", mime_type="")),
        Part(inline_data=types.Blob(mime_type="image/png")),
        Part(),
        AS_JSON,
        {"text": "from a dict"},
    ]

    def comparable(answer):
        if isinstance(answer, list):
            return [*map(comparable, answer)]
        if hasattr(answer, "canonical_uri"):  # Of ADK's services, only this one gives text no type.
            return answer.version, answer.mime_type or "text/plain", answer.custom_metadata
        return answer

    for step in range(300):
        where = {
            "app_name": rng.choice(["a"] * 20 + ["", ".."]),
            "user_id": rng.choice(["u"] * 20 + ["U ü", "", "../u"]),
            "session_id": rng.choice(["s"] * 10 + [None, "files", "", "."]),
        }
        name = rng.choice(names if where["session_id"] is not None else names[-2:])
        file, version = where | {"filename": name}, {"version": rng.choice([None, -1, 0, 1, 99])}
        metadata = rng.choice([None, {}, {"k": None}, {"filename": [1, {"é": 2.0}]}])
        saved = {"artifact": rng.choice(parts), "custom_metadata": metadata}
        method, arguments = any_call(rng, where, file, version, saved)
        ours, theirs = [await outcome(getattr(s, method)(**arguments)) for s in services]
        assert comparable(ours) == comparable(theirs), (step, method, arguments)


async def test_a_reference_to_itself_is_an_error(memory):
    files = AdkArtifactService(memory)
    uri = get_artifact_uri("shop", ANN["user_id"], "loop", 0, "s")
    await files.save_artifact(**HERE, filename="loop", artifact={"fileData": {"fileUri": uri}})
    with pytest.raises(InputValidationError, match="recursion"):
        await files.load_artifact(**HERE, filename="loop")


def test_20_racing_saves_get_20_versions(shared_options):
    async def work(n):
        archive = s3store.open(**shared_options)
        files, bodies = AdkArtifactService(archive), [f"{n}.{k}" for k in range(10)]
        saves = (files.save_artifact(**HERE, filename="f", artifact=Part(text=b)) for b in bodies)
        archive.stores.open("told").update(zip(bodies, await asyncio.gather(*saves), strict=True))

    assert in_forks(2, lambda n: asyncio.run(work(n))) == [0, 0]
    archive = s3store.open(**shared_options)
    told = dict(archive.stores.open("told").items())
    assert sorted(told.values()) == [*range(20)]
    for body, version in told.items():
        load = AdkArtifactService(archive).load_artifact(**HERE, filename="f", version=version)
        assert asyncio.run(load) == Part(text=body)


async def test_a_cancelled_save_does_not_land_over_the_next(wire):
    files, loop = AdkArtifactService(s3store.open(**wire.options)), asyncio.get_running_loop()
    await files.save_artifact(**HERE, filename="f", artifact=Part(text="first"))
    arrived, release = asyncio.Event(), threading.Event()

    def hold(request):
        if request.body == b"cancelled":
            loop.call_soon_threadsafe(arrived.set)
            release.wait(20)

    with wire.faults(rule=hold):
        save = files.save_artifact(**HERE, filename="f", artifact=Part(text="cancelled"))
        task = asyncio.create_task(save)
        await arrived.wait()
        task.cancel()
        await asyncio.wait([task])
        assert await files.save_artifact(**HERE, filename="f", artifact=Part(text="next")) == 1
        release.set()
    await asyncio.sleep(0.3)
    assert await files.list_versions(**HERE, filename="f") == [0, 1]
    assert await files.load_artifact(**HERE, filename="f") == Part(text="next")


@pytest.mark.parametrize("filename", ["季度报告.pdf", "my résumé.txt"])
async def test_a_file_keeps_its_name_in_listings_and_links(s3_options, filename):
    archive = s3store.open(**s3_options)
    await AdkArtifactService(archive).save_artifact(
        **HERE, filename=filename, artifact=Part(text="x")
    )
    artifacts = archive.scope(*ANN.values()).artifacts
    [info] = artifacts.list("s")
    assert info.filename == filename
    assert filename in unquote(unquote(artifacts.url("s", info.name)))
