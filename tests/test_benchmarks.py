"""The benchmark's rows that need no peer package, at tiny sizes. Contenders check their reads."""

import shutil
from dataclasses import replace

import pytest

from benchmarks import limits, search, table, targets, wide
from benchmarks.bench import Sample
from benchmarks.figures import size, typical
from benchmarks.stage import Stage
from tests.support.prose import prose

pytestmark = pytest.mark.slow


@pytest.fixture
def stage(wire, s3_options):
    with Stage(s3_options["endpoint_url"], wire, scale=0.004) as stage:
        yield stage


def cells(report, stage, name):
    names = report.HEADING.splitlines()[-2].strip("| ").split(" | ")
    return [dict(zip(names, line, strict=True)) for line in report.lines(stage, name)]


def test_an_append_and_a_bare_put_are_one_request_each(stage):
    assert cells(table, stage, "append")[0]["Requests"] == "1 / 1"


def test_a_resume_is_one_request_against_a_listing_and_four_gets(stage):
    (line,) = cells(table, stage, "resume")
    assert line["Requests"] == "1 / 5"


def test_a_page_reads_its_own_runs_only(stage):
    (line,) = cells(table, stage, "page")
    assert line["Requests"] == "3 / 3"


def test_both_sides_upload_the_whole_file(stage):
    samples, prefixes = stage.run(table.PARTS["10mib"].contenders)
    for who, side in samples.items():
        assert size(typical(side["in"], "sent")) == size(stage.stored(prefixes[who])) == "1.05 MB"
        assert typical(side["out"], "sent") == 0


def test_whole_documents_are_one_request_a_save(stage):
    samples, prefixes = stage.run(table.PARTS["portia"].contenders)
    (ours,), (theirs,) = (side["run"] for side in samples.values())
    assert theirs.requests == 9  # Two steps: seven saves and two tool calls.
    assert ours.requests >= 7
    assert 0 < stage.stored(prefixes["s3store"]) < stage.stored(prefixes[table.DOCUMENTS])


def test_a_chat_is_weighed_with_and_without_its_subgraph(stage):
    pytest.importorskip("langgraph")
    (line,) = cells(table, stage, "langgraph-subgraph")
    nested, flat = map(float, line["Requests"].split(" / "))
    assert nested > flat
    assert line["Ratio"].endswith("x the size")


def test_a_turn_of_an_agent_is_timed_without_its_model(stage):
    pytest.importorskip("langchain")
    pytest.importorskip("langgraph.checkpoint.postgres")
    if not shutil.which("postgres"):
        pytest.skip("`postgres` is not on PATH")
    *_, stored, requests = cells(table, stage, "create-agent")
    assert requests["Requests"].endswith(" / 2")
    assert (stored["Target"], stored["Result"]) == ("at most 580 KB", "met")
    assert " 0 B" not in stored["Measured"]


def test_a_baseline_is_taken_off_each_sample_of_the_chosen_tenth():
    def turns(seconds):
        return {"turn": [Sample("turn", seconds=seconds(n), cpu=0) for n in range(20)]}

    row = table.Row({}, [], beyond={"s3store": "memory"})
    samples = {"s3store": turns(lambda n: 3 * n), "memory": turns(lambda n: n)}
    chosen = table.samples_of(samples, row, table.Line("", "turn", "", tenth=9), "s3store")
    assert [sample.seconds for sample in chosen] == [36, 38]


def test_a_transcript_is_loaded_in_one_request_against_one_for_each_entry(stage):
    pytest.importorskip("claude_agent_sdk")
    assert cells(table, stage, "claude")[1]["Requests"] == "1 / 5"


def test_a_short_strands_session_resumes_in_one_request_like_a_snapshot(stage):
    pytest.importorskip("strands")
    assert {line["Requests"] for line in cells(table, stage, "strands-resume-long")} == {"1 / 1"}


@pytest.mark.parametrize("part", ["startup", "startup-sql"])
def test_the_command_line_reads_a_folder(stage, part):
    (line,) = cells(table, stage, part)
    assert line["Requests"] == "0 / 0"


@pytest.mark.parametrize(("part", "count"), [("page-copied", 1), ("page-trash", 2), ("export", 1)])
def test_a_shape_is_read_back_on_both_sides(stage, part, count):
    lines = cells(table, stage, part)
    assert len(lines) == count
    assert min(float(side) for line in lines for side in line["Requests"].split(" / ")) >= 2


def test_a_bound_that_is_broken_makes_a_miss(stage, monkeypatch):
    row = table.PARTS["page"]
    bounded = [replace(row.lines[0], within=0, bounds={"requests": n}) for n in (2, 3)]
    monkeypatch.setitem(table.PARTS, "page", replace(row, lines=bounded))
    found = [(line["Target"], line["Result"]) for line in cells(table, stage, "page")]
    assert found == [("2 requests", "**missed**"), ("3 requests", "met")]


def test_a_limit_is_a_ceiling_but_for_a_rate_or_a_share():
    bounds = {"wait": 3, "rate": 15}
    assert limits.said(bounds) == "longest wait 3 s, 15 commits a second"
    assert limits.are_met({"wait": 3, "rate": 20}, bounds)
    assert not limits.are_met({"wait": 4, "rate": 20}, bounds)
    assert not limits.are_met({"wait": 1, "rate": 14}, bounds)


# The others start many processes, or hold their trips for long.
@pytest.mark.parametrize(
    ("part", "module"),
    [(part, "s3store") for part in ("recording", "follow", "edits", "waiting-tasks", "hang")]
    + [("pydantic-ai", "pydantic_ai"), ("claude", "claude_agent_sdk"), ("events", "langgraph")],
)
def test_each_target_gets_its_figures(stage, part, module):
    pytest.importorskip(module)
    lines = cells(targets, stage, part)
    assert len(lines) == len(targets.PARTS[part][1])
    assert all(line["Measured"][0].isdigit() for line in lines)


@pytest.mark.parametrize(
    ("part", "module"),
    [(part, "duckdb") for part in ("users", "long-run", "long-chat", "many-files", "large-outputs")]
    + [(part, "s3store") for part in ("many-edits", "many-memories")]
    + [("pydantic-ai", "pydantic_ai"), ("claude", "claude_agent_sdk"), ("deepagents",) * 2],
)
def test_each_tour_passes_its_own_checks_on_a_folder(stage, part, module):
    pytest.importorskip(module)
    pytest.importorskip("s3store.ui", exc_type=ImportError)
    (small, _), *work = wide.PARTS[part]
    samples, _ = stage.run({part: ("places.everywhere", ["folder"], [small], *work)})
    assert len(samples[part]) > 5


def test_going_wide_covers_both_places(stage):
    lines = cells(wide, stage, "big-messages")
    appends = {line["On"]: line["Requests"] for line in lines if "append" in line["Operation"]}
    assert appends.keys() == {"folder", "S3"}
    assert float(appends["S3"]) >= 1


def test_a_contender_that_fails_gives_no_figures(stage):
    with pytest.raises(ChildProcessError, match="broken"):
        stage.run({"sound": ("messages.put",), "broken": ("messages.crowd", 0)})


@pytest.mark.parametrize(
    ("target", "ours", "theirs", "verdict"),
    [
        ({"better": 2}, 1, 2, ("2x faster", "2x", "met")),
        ({"better": 2}, 3, 1, ("3x slower", "2x", "**missed**")),
        ({"better": 5, "measure": "stored"}, 1, 4, ("4x smaller", "5x", "**missed**")),
        (
            {"at_most": 6.3, "measure": "requests"},
            7,
            2,
            ("3.50x the requests", "at most 6.3", "**missed**"),
        ),
        ({"within": 1.1}, 0.125, 0.1, ("1.25x the time", "within 1.1x", "**missed**")),
        (
            {"within": 1.1, "spare_trip": True},
            0.125,
            0.1,
            ("1.25x the time", "within 1.1x and a trip", "met"),
        ),
    ],
)
def test_verdicts(target, ours, theirs, verdict):
    assert table.judge(table.Line("work", "label", "peer", **target), ours, theirs) == verdict


@pytest.mark.parametrize(("part", "count"), [("long", 8), ("calls", 4)])
def test_search_and_sql_give_a_verdict_for_each_target(stage, tmp_path, part, count):
    pytest.importorskip("duckdb")
    (tmp_path / "text").write_text("".join(f"{prose(n, 500)} error " for n in range(500)))
    title, *lines = search.PARTS[part](stage, search.Bucket(stage, tmp_path))
    assert 1 + len(lines) == count
    assert title[0].startswith("**") and all(line[2] for line in lines)
