import io
import random
import re
from contextlib import suppress
from unittest.mock import patch

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from s3store.collections import _text
from s3store.collections._text import Encoder, Text
from s3store.errors import ConfigError, CorruptError, InvalidValueError


def utf8(text):
    return text.encode("utf-8", "surrogatepass")


def encode(text, block=_text._BLOCK):
    with patch.object(_text, "_BLOCK", block):
        return list(Encoder("o1", [b"", utf8(text)]))


def stored(frames):
    data, reads = b"".join(frames), []

    def read(start, stop):
        reads.append(stop - start)
        return data[start:stop]

    return Text("key", len(data), read), reads


@given(
    st.text(st.sampled_from("ab\n\n\r\0é€😀\ud83d\u2028"), max_size=40),
    st.integers(1, 9),
    st.none() | st.integers(0, 5),
    st.none() | st.integers(0, 30),
)
def test_any_range_of_any_text(text, block, limit, max_bytes):
    frames = encode(text, block)
    output, reads = stored(frames)
    lines = re.findall(r"[^\n]*\n|[^\n]+", text)
    assert (output.id, output.size, output.lines) == ("o1", len(utf8(text)), len(lines))
    for offset in range(len(lines) + 2):
        expected = "".join(lines[offset:][:limit])
        while max_bytes is not None and len(utf8(expected)) > max_bytes:
            expected = expected[:-1]
        assert output.read(offset, limit, max_bytes) == expected
    assert output.whole() == output.whole(bytes([b]) for b in b"".join(frames)) == text
    assert len(reads) == 1


def test_plain_zstd_reads_it_and_the_encoder_counts():
    raw = b"line\n" * 100_000 + b"\0" * 600_000
    encoder = Encoder("\ud83d", [raw[:7], raw[7:]])
    data = b"".join(encoder)
    assert (encoder.size, encoder.lines) == (len(raw), 100_001)
    reader = zstandard.ZstdDecompressor().stream_reader(io.BytesIO(data), read_across_frames=True)
    assert reader.read() == b"".join(Text.decode("key", [data])) == raw
    assert stored([data])[0].id == "\ud83d"


@pytest.mark.parametrize("separator", ["\n", " "])
def test_a_little_of_50_mb_takes_two_small_reads(separator):
    text = random.Random(0).randbytes(25_000_000).hex(separator, 50)
    frames = encode(text)
    output, reads = stored(frames)
    if separator == "\n":
        assert output.read(250_000, 100, None) == text[250_000 * 101 : 250_100 * 101]
        assert len(reads) == 2 and sum(reads) < 400_000
    else:
        assert output.read(0, 100, 16_000) == text[:16_000]
        assert reads[1:] == [len(frames[0])]


def test_an_index_longer_than_the_first_read(monkeypatch):
    monkeypatch.setattr(_text, "_TAIL", 16)
    output, reads = stored(encode("abc\n" * 100, block=8))
    assert (output.read(50, 1, None), len(reads)) == ("abc\n", 3)


def test_damage_anywhere_is_never_wrong_text():
    text = "".join(f"line {n:02}\n" for n in range(12))
    frames = encode(text, block=32)
    data = b"".join(frames)
    flips = [
        data[:n] + bytes([data[n] ^ 1 << bit]) + data[n + 1 :]
        for n in range(len(data))
        for bit in range(8)
    ]
    for damaged in flips:  # zstd ignores a few bits of the index's frame.
        for method in Text.whole, Text.read:
            with suppress(CorruptError):
                assert method(stored([damaged])[0]) == text
    swapped = b"".join([frames[1], frames[0], *frames[2:]])
    cuts = [data[:n] for n in range(len(data))]
    for damaged in *cuts, *flips[:80], swapped, data * 2, bytes(len(data)), b"".join(frames[1:]):
        for method in Text.whole, Text.read:
            with pytest.raises(CorruptError, match="key"):
                method(stored([damaged])[0])


@pytest.mark.parametrize("declared", [True, False])
def test_an_oversized_frame_is_not_expanded(declared):
    compressor = zstandard.ZstdCompressor(write_checksum=True, write_content_size=declared)
    with pytest.raises(CorruptError, match="claims more than"):
        next(Text.decode("key", [compressor.compress(bytes(2**24))]))


def test_a_newer_format_asks_for_an_upgrade():
    with patch.object(_text, "FORMAT", 3):
        frames = encode("text")
    for method in Text.whole, Text.read:
        with pytest.raises(ConfigError, match="Upgrade"):
            method(stored(frames)[0])


@pytest.mark.parametrize("raw", [b"a\nb\xff\nc", b"a\n\xe2\x82"])
def test_bytes_that_are_not_text_are_refused(raw):
    with pytest.raises(InvalidValueError, match="line 2"):
        list(Encoder("o1", [raw]))


def test_a_negative_range_is_refused():
    with pytest.raises(InvalidValueError, match="offset"):
        stored(encode("a"))[0].read(-1, None, None)
