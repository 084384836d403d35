"""Origins that are odd but real, asked by real clients with and without the gate."""

import contextlib
import gzip
import json
import ssl
import subprocess

import httpx
import pytest

from exitgate.verify.mocks.origin import Origin
from tests.support.gate import clean_environment, local
from tests.support.machine import program

pytestmark = pytest.mark.system

OK = b"HTTP/1.1 200 OK\r\nConnection: close\r\n"
SIZED = b"Content-Length: 5\r\n\r\nhello"
CHUNKED = b"Transfer-Encoding: chunked\r\n\r\n"
CHUNKS = b"2\r\nhe\r\n3\r\nllo\r\n0\r\n\r\n"
ZIPPED = gzip.compress(b"hello", mtime=0)
HELLO, FAILS = (200, "hello"), None

ONE_READING = {
    "padded-length": (OK + b"Content-Length: 0005\r\n\r\nhello", HELLO),
    "length-twice": (OK + b"Content-Length: 5\r\n" + SIZED, HELLO),
    "length-as-list": (OK + b"Content-Length: 5, 5\r\n\r\nhello", HELLO),
    "length-in-blanks": (OK + b"Content-Length: \t5 \r\n\r\nhello", HELLO),
    "chunked-twice": (OK + b"Transfer-Encoding: chunked\r\n" + CHUNKED + CHUNKS, HELLO),
    "chunked-in-capitals": (OK + CHUNKED.upper() + CHUNKS, HELLO),
    "identity-coding": (OK + b"Transfer-Encoding: identity\r\n" + SIZED, HELLO),
    "chunk-extension": (OK + CHUNKED + b"5;a=b\r\nhello\r\n0\r\n\r\n", HELLO),
    "chunk-size-padded": (OK + CHUNKED + b"00000005  \r\nhello\r\n000\r\n\r\n", HELLO),
    "trailers": (OK + CHUNKED + b"5\r\nhello\r\n0\r\nChecksum: 1\r\n\r\n", HELLO),
    "space-before-colon": (OK + b"Name : value\r\n" + SIZED, HELLO),
    "folded-line": (OK + b"Name: one\r\n\ttwo\r\n" + SIZED, HELLO),
    "empty-value": (OK + b"Name:\r\n" + SIZED, HELLO),
    "latin-1-value": (OK + b"Name: caf\xe9\r\n" + SIZED, HELLO),
    "many-cookies": (OK + b"Set-Cookie: a=b\r\n" * 300 + SIZED, HELLO),
    "bare-line-feeds": ((OK + SIZED).replace(b"\r", b""), HELLO),
    "no-reason": (b"HTTP/1.1 200\r\nConnection: close\r\n" + SIZED, HELLO),
    "latin-1-reason": (b"HTTP/1.1 200 Tr\xe8s bien\r\nConnection: close\r\n" + SIZED, HELLO),
    "status-999": (b"HTTP/1.1 999 Denied\r\nConnection: close\r\n" + SIZED, (999, "hello")),
    "early-hints": (b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + OK + SIZED, HELLO),
    "unasked-continue": (b"HTTP/1.1 100 Continue\r\n\r\n" + OK + SIZED, HELLO),
    "until-close": (b"HTTP/1.0 200 OK\r\n\r\nhello", HELLO),
    "bytes-after-the-body": (OK + SIZED + b"\r\n", HELLO),
    "offers-an-upgrade": (
        OK + b"Upgrade: h2,h2c\r\nConnection: Upgrade\r\nKeep-Alive: max=5\r\n" + SIZED,
        HELLO,
    ),
    "chunked-204": (b"HTTP/1.1 204 None\r\nConnection: close\r\n" + CHUNKED + b"0\r\n\r\n", (204, "")),
    "sized-204": (b"HTTP/1.1 204 None\r\nConnection: close\r\nContent-Length: 17\r\n\r\n", (204, "")),
    "sized-304": (b"HTTP/1.1 304 Same\r\nConnection: close\r\nContent-Length: 17\r\n\r\n", (304, "")),
    "cut-short": (OK + b"Content-Length: 9\r\n\r\nhello", FAILS),
    "cut-between-chunks": (OK + CHUNKED + b"5\r\nhello\r\n", FAILS),
}
# docs/operating.md lists these. Each has the words by which its refusal names the cause.
TWO_READINGS = {
    "two-lengths": (OK + b"Content-Length: 4\r\n" + SIZED, "Content-Length"),
    "length-and-chunks": (OK + b"Content-Length: 5\r\n" + CHUNKED + CHUNKS, "both"),
    "gzip-as-transfer-coding": (OK + b"Transfer-Encoding: gzip\r\n\r\n" + ZIPPED, "other than chunked"),
    "chunks-in-http-1.0": (b"HTTP/1.0 200 OK\r\n" + CHUNKED + CHUNKS, "HTTP/1.0"),
    "line-without-colon": (OK + b"stray words\r\n" + SIZED, "without a colon"),
    "space-in-a-name": (OK + b"Two Words: a\r\n" + SIZED, "name is not valid"),
    "carriage-return-in-a-value": (OK + b"Name: a\rb\r\n" + SIZED, "line break"),
}

NODE = """
const [port, proxy, ...paths] = process.argv.slice(1), http = require("http"), tls = require("tls");
const socket = () => new Promise((done, fail) => {
  if (proxy === "") return done(require("net").connect(port, "127.0.0.1"));
  http.request({host: "127.0.0.1", port: proxy, method: "CONNECT", path: `ok.test:${port}`})
    .on("connect", (_, socket) => done(socket)).on("error", fail).end();
});
const get = (socket, path) => new Promise(done => {
  const createConnection = () => tls.connect({socket, servername: "ok.test"});
  http.get({path, headers: {host: `ok.test:${port}`}, createConnection}, response => {
    let body = "";
    response.on("data", data => body += data).on("error", () => done(null));
    response.on("end", () => done([response.statusCode, body]));
  }).on("error", () => done(null));
});
(async () => {
  const results = [];
  for (const path of paths) results.push(await get(await socket(), "/" + path));
  process.stdout.write(JSON.stringify(results), () => process.exit());
})();
"""


def curl(version):
    def ask(origin, ca, gate, paths):
        command = [program("curl"), "-s", version, "--cacert", ca, "--write-out", "%{http_code}"]
        command += ["--proxy", gate.url] if gate else ["--resolve", f"ok.test:{origin.port}:127.0.0.1"]
        for path in paths:
            url = origin.url("ok.test", f"/{path}")
            done = subprocess.run([*command, url], capture_output=True, env=clean_environment())
            yield FAILS if done.returncode else (int(done.stdout[-3:]), done.stdout[:-3].decode("latin-1"))

    return ask


def with_httpx(origin, ca, gate, paths):
    direct = httpx.Client(verify=ssl.create_default_context(cafile=ca), trust_env=False)
    with direct, gate.client() if gate else contextlib.nullcontext(direct) as client:
        for path in paths:
            url = origin.url("ok.test" if gate else "127.0.0.1", f"/{path}")
            try:
                response = client.get(url, extensions={"sni_hostname": "ok.test"})
                yield response.status_code, response.text
            except httpx.TransportError:
                yield FAILS


def node(origin, ca, gate, paths):
    command = [program("node"), "-e", NODE, str(origin.port), str(gate.port if gate else ""), *paths]
    output = subprocess.check_output(command, env=clean_environment(NODE_EXTRA_CA_CERTS=str(ca)))
    return [each and tuple(each) for each in json.loads(output)]


def sends(response):
    def route(seen):
        seen.connection.sendall(response)
        seen.connection.settimeout(0.01)
        with contextlib.suppress(OSError):
            seen.connection.unwrap()

    return route


@pytest.mark.parametrize(
    "client",
    [curl("--http1.1"), curl("--http2"), with_httpx, node],
    ids=["curl-1", "curl-2", "httpx", "node"],
)
def test_what_a_client_reads_without_the_gate_it_reads_through_it(serve, tls_origin, authority, client):
    tls_origin.routes = {f"/{name}": sends(case[0]) for name, case in (ONE_READING | TWO_READINGS).items()}
    gate = serve({"allow": [local("ok.test", tls_origin)]})

    direct = dict(zip(ONE_READING, client(tls_origin, authority.cert, None, ONE_READING), strict=True))
    through = dict(zip(ONE_READING, client(tls_origin, gate.ca, gate, ONE_READING), strict=True))

    assert through == {name: expected for name, (_, expected) in ONE_READING.items()}
    read_directly = {name: result for name, result in direct.items() if result is not FAILS}
    assert len(read_directly) > len(direct) / 2
    assert read_directly.items() <= through.items()
    refusals = client(tls_origin, gate.ca, gate, TWO_READINGS)
    for (status, body), (_, cause) in zip(refusals, TWO_READINGS.values(), strict=True):
        assert status == 502
        assert cause in json.loads(body)["message"]
        assert "`tls: tunnel`" in json.loads(body)["message"]


@pytest.mark.parametrize(
    ("suites", "cause"),
    [
        ("ECDHE-RSA-AES128-SHA", None),
        ("AES256-GCM-SHA384", None),
        ("AES128-SHA:ECDHE-RSA-AES256-GCM-SHA384", None),
        ("AES128-CCM8", "no cipher suite that browsers accept"),
    ],
)
def test_tls_1_2_works_with_what_browsers_accept_and_the_strongest_is_chosen(serve, tmp_path, suites, cause):
    pem = tmp_path / "origin.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=ok.test -addext subjectAltName=DNS:ok.test"
    subprocess.run([*command.split(), "-keyout", f"{pem}.key", "-out", pem], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem, f"{pem}.key")
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    context.options &= ~ssl.OP_CIPHER_SERVER_PREFERENCE
    context.set_ciphers(f"{suites}:@SECLEVEL=0")
    chosen = []

    def route(seen):
        chosen.append(seen.connection.cipher()[0])
        seen.connection.sendall(OK + SIZED)

    with Origin({"*": route}, tls=context) as origin:
        gate = serve({"allow": [local("ok.test", origin)]}, "--upstream-ca", pem)
        response = gate.client().get(origin.url("ok.test"))

    assert (cause or "hello") in response.text
    assert chosen == ([] if cause else [suites.rpartition(":")[2]])
