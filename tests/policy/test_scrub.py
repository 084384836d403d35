import base64
import html
import json
import random
from urllib.parse import quote, quote_plus

import pytest

from exitgate.policy.scrub import Scrubber

SECRETS = ["tok_4fQz9Lm2Xw7Rb1Nc", 'p/a+s s"w<&>?~~%41\\', "clé-😀-secrète"]
SCRUBBER = Scrubber(secret.encode() for secret in SECRETS)

ENCODINGS = {
    "plain": str,
    "url": lambda text: quote(text, safe=""),
    "form": quote_plus,
    "url twice": lambda text: quote(quote(text)),
    "all percent": lambda text: "".join(f"%{byte:02x}" for byte in text.encode()),
    "json": lambda text: json.dumps(text)[1:-1],
    "json with slashes": lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
    "json twice": lambda text: json.dumps(json.dumps(text)[1:-1])[1:-1],
    "json of latin-1": lambda text: json.dumps(text.encode().decode("latin-1"))[1:-1],
    "html": html.escape,
    "decimal entities": lambda text: "".join(f"&#{ord(char)};" for char in text),
    "hex entities": lambda text: "".join(f"&#x{ord(char):X};" for char in text),
    "hex": lambda text: text.encode().hex(),
    "upper hex": lambda text: text.encode().hex().upper(),
}


def streamed(chunks, scrubber=SCRUBBER):
    stream = scrubber.stream()
    return b"".join(map(stream.feed, chunks)) + stream.close()


@pytest.mark.parametrize("secret", SECRETS)
@pytest.mark.parametrize("encode", ENCODINGS.values(), ids=ENCODINGS)
def test_each_encoding_is_masked_wherever_it_is_cut(secret, encode):
    encoded = encode(secret).encode()
    data, expected = b"[" + encoded + b"]", b"[" + b"*" * len(encoded) + b"]"
    assert SCRUBBER.scrub(data) == expected
    assert streamed(bytes([byte]) for byte in data) == expected
    for point in range(len(data)):
        assert streamed([data[:point], data[point:]]) == expected


@pytest.mark.parametrize("secret", SECRETS)
@pytest.mark.parametrize("user", ["", "a:", "ab:", "abc:"])
@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode])
@pytest.mark.parametrize("escape", [str, quote_plus])
def test_base64_at_every_alignment(secret, user, encode, escape):
    data = escape(encode(f"{user}{secret}".encode()).decode()).encode()
    scrubbed = SCRUBBER.scrub(data)
    assert len(scrubbed) == len(data)
    # What is left is the user name, and at each end a digit that is shared with a neighbour.
    assert len(scrubbed.replace(b"%3D", b"").translate(None, b"*=")) <= len(user) * 4 // 3 + 2


def test_json_stays_valid():
    scrubbed = json.loads(SCRUBBER.scrub(json.dumps({"seen": SECRETS, "n": 1}).encode()))
    assert scrubbed["n"] == 1
    assert set("".join(scrubbed["seen"])) == {"*"}


def test_any_mix_of_spellings_and_chunks():
    rng = random.Random(8)
    mixable = [ENCODINGS[name] for name in ("plain", "url", "all percent", "json", "html", "hex entities")]
    for _ in range(300):
        encoded = "".join(rng.choice(mixable)(char) for char in rng.choice(SECRETS)).encode()
        before, after = rng.randbytes(20) + b"tok_", b"." + rng.randbytes(20)
        data, size = before + encoded + after, rng.randrange(1, 40)
        chunks = [data[start : start + size] for start in range(0, len(data), size)]
        assert streamed(chunks) == before + b"*" * len(encoded) + after


def test_a_whole_event_is_never_held():
    stream = SCRUBBER.stream()
    assert stream.feed(b"data: tok_4fQ\n\n") == b"data: tok_4fQ\n\n"
    assert stream.feed(b"data: tok_4fQz9Lm2Xw7Rb1Nc\n") == b"data: " + b"*" * 20 + b"\n"
    assert stream.feed(b" tok_4fQz9Lm") == b" "
    assert stream.feed(b"! tok") == b"tok_4fQz9Lm! "
    assert stream.close() == b"tok"


def test_secrets_that_overlap_are_all_masked():
    scrubber = Scrubber([b"abcdefgh", b"abcdefgh-long", b"ghijklmn", b"xyxyxy"])
    data = b"abcdefghijklmn abcdefgh-long abcdefgh-lo xyxyxyxy"
    expected = b"************** ************* ********-lo ********"
    assert streamed((bytes([byte]) for byte in data), scrubber) == expected


def test_a_long_secret_across_slices():
    secret = base64.b64encode(random.Random(9).randbytes(3000))
    assert Scrubber([secret]).scrub(b"." * 64_000 + secret) == b"." * 64_000 + b"*" * len(secret)


@pytest.mark.parametrize("scrubber", [SCRUBBER, Scrubber([]), Scrubber([b"", b"\xff\xfe\x00\x80key"])])
def test_other_data_is_unchanged(scrubber):
    data = random.Random(10).randbytes(300_000)
    assert scrubber.scrub(data) == data
