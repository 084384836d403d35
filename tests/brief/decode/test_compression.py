import gzip
import tracemalloc
import zlib

import brotli
import pytest

from exitgate.brief.convert import convert
from exitgate.brief.decode import compression
from exitgate.brief.decode.compression import decompress
from exitgate.text.codings import zstd
from tests.support.pages import paragraphs

PAGE = paragraphs("ferry", 50).encode()
CODINGS = [
    ("gzip", gzip.compress),
    ("deflate", zlib.compress),
    ("deflate", lambda data: zlib.compress(data, wbits=-15)),
    ("br", lambda data: brotli.compress(data, quality=2)),
    ("zstd", zstd.compress),
    ("GZIP, br", lambda data: brotli.compress(gzip.compress(data, 1), quality=2)),
]


@pytest.mark.parametrize(("coding", "compress"), CODINGS)
def test_round_trip(coding, compress):
    large = PAGE * 1000
    assert decompress(compress(large), coding) == (large, True)


@pytest.mark.parametrize(("coding", "compress"), [CODINGS[0], CODINGS[4]])
def test_every_member_is_read(coding, compress):
    assert decompress(compress(b"one ") + compress(b"two"), coding) == (b"one two", True)


@pytest.mark.parametrize(("coding", "compress"), CODINGS[:3])
def test_what_follows_the_stream_is_ignored(coding, compress):
    assert decompress(compress(PAGE) + b"<!-- served in 3 ms -->", coding) == (PAGE, True)


@pytest.mark.parametrize(("coding", "compress"), CODINGS[:5])
def test_a_stream_cut_short_gives_what_it_has(coding, compress):
    brief = convert(
        compress(paragraphs("ferry", 3000).encode())[:-40], content_encoding=coding, max_chars=10**6
    )
    assert brief.truncated
    assert "ferry number 0" in brief.body


@pytest.mark.parametrize(("coding", "compress"), CODINGS)
def test_a_bomb_stops_at_the_cap(coding, compress, monkeypatch):
    monkeypatch.setattr(compression, "MAX_BYTES", 2**20)
    bomb = compress(bytes(2**25))
    tracemalloc.start()
    brief = convert(bomb, content_encoding=coding)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (brief.outcome, brief.code) == ("failed", "CONTENT_TOO_LARGE")
    assert peak < 2**23


@pytest.mark.parametrize("coding", ["gzip", "deflate", "br", "zstd"])
def test_a_false_coding_fails(coding):
    assert convert(b"\xff" + PAGE, content_encoding=coding).code == "BAD_ENCODING"


def test_an_unknown_coding_is_unsupported():
    brief = convert(PAGE, content_encoding="compress")
    assert (brief.outcome, brief.code) == ("unsupported", "UNSUPPORTED_ENCODING")
