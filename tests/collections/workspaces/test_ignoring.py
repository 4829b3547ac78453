import random
import shutil
import subprocess

import pytest

from tests.support.folders import fill

NAMES = ["a", "b", "a.log", "b.py", ".x", "a b", "#c", "[d]", "é", "a\r", "B1"]
PARTS = ["a", "b", "*", "**", "*.log", "?.py", "[ab]", "a*", ".x", "a b", r"\#c", r"\[d\]", "#c"]
PARTS += ["??", "[!a]", "é", "a\r\r", "b\t", "[[:upper:]][[:digit:]]"]


def pattern(rng):
    body = "/".join(rng.choices(PARTS, k=rng.choice([1, 1, 1, 2, 2, 3])))
    return rng.choice(["", "", "!", "!", "/", "!/"]) + body + rng.choice(["", "", "/", " ", "\r"])


@pytest.mark.skipif(not shutil.which("git"), reason="needs `git` on PATH")
def test_a_snapshot_takes_what_git_would(files, tmp_path):
    rng, folders = random.Random(1), ["", "a/", "b/", "a/a/", "a/b/", "b/a/", "a/b/a/"]
    contents = {}
    for case in range(60):
        for folder in folders:
            names = [name for name in rng.sample(NAMES, 3) if f"{folder}{name}/" not in folders]
            contents |= {f"{case}/{folder}{name}": b"" for name in names}
            if not folder or rng.random() < 0.4:
                lines = [pattern(rng) for _ in range(rng.randint(1, 4))]
                contents[f"{case}/{folder}.gitignore"] = "\n".join([*lines, ""]).encode()
    fill(tmp_path, contents)
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    command = ["git", "ls-files", "-z", "--others", "--exclude-per-directory=.gitignore"]
    expected = subprocess.check_output(command, cwd=tmp_path).decode().split("\0")[:-1]
    files.snapshot(tmp_path)
    assert len(contents) / 4 < len(expected) < len(contents)
    assert set(files.glob("**")) == set(expected)
