import pytest
import zstandard

from s3store.errors import ConfigError, CorruptError, NotFoundError
from s3store.journal import frames


def test_padding_has_its_exact_size_and_zstd_skips_it():
    body = frames.compress(b"text", 1) + frames.padding(50)
    assert len(body) == len(frames.compress(b"text", 1)) + 50
    assert (
        zstandard.ZstdDecompressor().stream_reader(body, read_across_frames=True).read() == b"text"
    )


def test_the_limit_is_inclusive():
    assert frames.decompress(frames.compress(b"x" * 100, 1), 100) == b"x" * 100


@pytest.mark.parametrize(
    "frame",
    [
        frames.compress(b"x" * 101, 1),
        frames.compress(b"text", 1)[:-1],
        zstandard.ZstdCompressor(write_checksum=False).compress(b"text"),
        zstandard.ZstdCompressor(write_checksum=True, write_content_size=False).compress(b"text"),
        frames.padding(20),
        b"",
    ],
    ids=["too large", "cut", "no checksum", "no size", "only padding", "empty"],
)
def test_frames_that_are_refused(frame):
    with pytest.raises(CorruptError, match="some/key"), frames.parsing("some/key"):
        frames.decompress(frame, 100)


def test_a_newer_format_is_not_damage():
    with pytest.raises(ConfigError, match="Upgrade"), frames.parsing("key"):
        frames.header("key", b'{"format":3}')


@pytest.mark.parametrize("line", [b"[]", b"{}", b'{"format":true}', b'{"format":0}', b"7", b""])
def test_a_header_needs_a_version(line):
    with pytest.raises(CorruptError), frames.parsing("key"):
        frames.header("key", line)


@pytest.mark.parametrize("tag", ["$float", "$int", "$date", "$uuid", "$decimal", "$nothing"])
def test_damage_quotes_no_content(tag):
    with pytest.raises(CorruptError) as caught, frames.parsing("key"):
        frames.header("key", b'{"format":1,"a":["%b","private"]}' % tag.encode())
    assert "private" not in str(caught.value)
    assert caught.value.__cause__ is None


def test_our_own_errors_pass_through():
    with pytest.raises(NotFoundError), frames.parsing("key"):
        raise NotFoundError("It is a LookupError, but no damage.")
