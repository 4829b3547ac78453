import io

import pytest
import zstandard

from s3store.errors import ConfigError, CorruptError
from s3store.journal import frames


def test_padding_has_its_exact_size_and_zstd_skips_it():
    body = frames.compress(b"text", 1) + frames.padding(50)
    assert len(body) == len(frames.compress(b"text", 1)) + 50
    assert (
        zstandard.ZstdDecompressor().stream_reader(body, read_across_frames=True).read() == b"text"
    )
    assert frames.expand("key", body, 4, padded=True) == b"text"


@pytest.mark.parametrize("size", [0, 100])
def test_the_limit_is_inclusive(size):
    assert frames.expand("key", frames.compress(b"x" * size), size) == b"x" * size


@pytest.mark.parametrize(
    "frame",
    [
        frames.compress(b"x" * 101, 1),
        frames.compress(b"text", 1)[:-1],
        frames.compress(b"text", 1) + b"more",
        zstandard.ZstdCompressor(write_checksum=False).compress(b"text"),
        zstandard.ZstdCompressor(write_checksum=True, write_content_size=False).compress(b"text"),
        frames.padding(20),
        b"",
    ],
    ids=["too large", "cut", "followed", "no checksum", "no size", "only padding", "empty"],
)
def test_frames_that_are_refused(frame):
    with pytest.raises(CorruptError, match="some/key"):
        frames.expand("some/key", frame, 100)


@pytest.mark.parametrize("text", [b"short", b"x" * 300_000, bytes(range(256)) * 1000], ids=len)
def test_a_frame_is_taken_from_a_stream_up_to_its_end(text):
    frame = frames.compress(text)
    stream = io.BytesIO(frame[4:] + b"next")
    assert frames.take_frame("key", stream.read, len(frame)) == frame
    assert stream.read() == b"next"


@pytest.mark.parametrize("line", [b'{"format":3}', b'{"format":3,"new":["$tag of format 3"]}'])
def test_a_newer_format_is_not_damage(line):
    with pytest.raises(ConfigError, match="Upgrade"):
        frames.header("key", line)


@pytest.mark.parametrize("line", [b"[]", b"{}", b'{"format":true}', b'{"format":0}', b"7", b""])
def test_a_header_needs_a_version(line):
    with pytest.raises(CorruptError):
        frames.header("key", line)


@pytest.mark.parametrize("tag", ["$float", "$int", "$date", "$uuid", "$decimal", "$nothing"])
def test_damage_quotes_no_content(tag):
    with pytest.raises(CorruptError) as caught:
        frames.header("key", b'{"format":1,"a":["%b","private"]}' % tag.encode())
    assert "private" not in str(caught.value)
    assert caught.value.__cause__ is None
