"""`exitgate probe`: the check that a sandbox runs before anything else."""

import base64
import http.client
import socket
import ssl
import time
from pathlib import Path
from typing import Annotated

import typer

from exitgate.cli import options
from exitgate.cli.options import quantity, say
from exitgate.config.settings import Endpoint
from exitgate.config.state import State
from exitgate.errors import ExitgateError
from exitgate.policy.target import INTERNAL_HOST
from exitgate.policy.units import parse_duration

ANSWER_SECONDS = 5
SILENCE_SECONDS = 2  # Long enough for TCP to send a lost SYN again.
PAUSE_SECONDS = 0.25
MAX_CA_BYTES = 1 << 20


class NotYet(Exception):
    """The sandbox must not start now. A proxy or a network policy that is still starting looks like this."""


def probe(
    proxy: Annotated[str, typer.Option(envvar="EXITGATE_PROXY", metavar="HOST:PORT", help="Must answer.")],
    canary: Annotated[
        list[str],
        typer.Option(
            envvar="EXITGATE_CANARY",
            metavar="HOST:PORT",
            help="A live listener of yours that the sandbox must not reach. Repeatable.",
        ),
    ],
    grant: options.GrantOption = None,
    timeout: Annotated[
        str, typer.Option(envvar="EXITGATE_PROBE_TIMEOUT", metavar="TIME", help="How long to hold.")
    ] = "60s",
    trust_dir: Annotated[
        Path | None,
        typer.Option(
            envvar="EXITGATE_TRUST_DIR",
            metavar="DIR",
            help="Write the proxy's ca.pem here, with bundle.pem and bundle.p12.",
        ),
    ] = None,
) -> None:
    """Hold until the proxy answers and the canary does not. Exit with 1 if that never happens."""
    gate = Endpoint.parse(proxy.removeprefix("http://").rstrip("/"), "--proxy")
    canaries = [Endpoint.parse(each, "--canary") for each in canary]
    until = time.monotonic() + quantity("--timeout", timeout, parse_duration)
    reason = None
    while True:
        try:
            ca = _check(gate, canaries, grant)
            break
        except NotYet as problem:
            if time.monotonic() >= until:
                say(f"exitgate: this sandbox must not start: {problem}")
                raise typer.Exit(1) from None
            if reason != (reason := str(problem)):
                say(f"Holding: {reason}")
            time.sleep(PAUSE_SECONDS)
    if trust_dir:
        _write_trust(State(trust_dir), ca)
    print(f"The proxy at {gate} answers, and {', '.join(map(str, canaries))} cannot be reached.")


def _check(gate: Endpoint, canaries: list[Endpoint], grant: str | None) -> bytes:
    """The proxy is asked before and after, so that a network that is down does not pass for a closed one."""
    _fetch_ca(gate, grant)
    for canary in canaries:
        if _answers(canary):
            raise NotYet(
                f"the canary at {canary} answers, so the proxy is not the only way out. Either the network "
                "plugin ignores NetworkPolicy, or another policy opens this sandbox."
            )
    return _fetch_ca(gate, grant)


def _answers(canary: Endpoint) -> bool:
    try:
        socket.create_connection(canary, SILENCE_SECONDS).close()
    except (socket.gaierror, UnicodeError):
        raise NotYet(f"the canary's name, {canary.host}, has no address, so it cannot be tried.") from None
    except OSError:
        return False  # Some network plugins drop a packet, and others reject it.
    return True


def _fetch_ca(gate: Endpoint, grant: str | None) -> bytes:
    login = base64.b64encode(f"probe:{grant}".encode(errors="replace")).decode()
    headers = {"Proxy-Authorization": f"Basic {login}"} if grant else {}
    connection = http.client.HTTPConnection(*gate, timeout=ANSWER_SECONDS)
    try:
        connection.request("GET", f"http://{INTERNAL_HOST}/ca.pem", headers=headers)
        response = connection.getresponse()
        body = response.read(MAX_CA_BYTES)
    except (OSError, UnicodeError, http.client.HTTPException) as error:
        raise NotYet(f"the proxy at {gate} does not answer: {error}.") from None
    finally:
        connection.close()
    if response.status == http.HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
        fault = "refuses the grant: it is expired, revoked or another gate's" if grant else "wants a grant"
        raise NotYet(f"the proxy at {gate} {fault}. Put one from `exitgate grant` in EXITGATE_GRANT.")
    if code := response.getheader("X-Exitgate-Code"):
        raise NotYet(f"the proxy at {gate} answers {code}.")
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=body.decode("ascii"))
    except (ssl.SSLError, ValueError):
        raise NotYet(f"what answers at {gate} is not Exitgate: it sent no CA certificate.") from None
    return body


def _write_trust(folder: State, ca: bytes) -> None:
    from exitgate.config import trust
    from exitgate.config.keys import write_file

    bundle = trust.bundle(ca)
    try:
        folder.path.mkdir(parents=True, exist_ok=True)
        write_file(folder.ca_cert, ca)
        write_file(folder.java_trust_store, trust.java_trust_store(bundle))
        write_file(folder.ca_bundle, bundle)
    except OSError as error:
        raise ExitgateError(f"--trust-dir: cannot write to {folder.path}: {error.strerror}") from None
