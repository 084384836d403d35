"""500 clients over two replicas on one Valkey: what a request costs with a token, and with a grant."""

import asyncio
import base64
import contextlib
import json
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import rsa

from benchmarks.rig import BIN, HOST, SMALL, Rig, Running, free_port, running, seal
from exitgate import Issuer
from tests.support.providers import SigningKey, key_set
from tests.support.valkey import Valkey

TEAMS = [f"team-{letter}" for letter in "abcde"]
PODS = [(team, f"agent-{number}") for team in TEAMS for number in range(100)]
REQUESTS = 6
"""For each client, replica and round."""
ROUNDS = 5


def replica(rig: Rig, store: str, name: str) -> contextlib.AbstractContextManager[Running]:
    port, policy = free_port(), rig.folder / "fleet.json"
    command = [BIN / "exitgate", "serve", "--policy", policy, "--state", rig.state.path, "--workers", 1]
    return running(
        [*command, "--listen", port, "--admin", 0, "--store", store], port, rig.folder / f"{name}.log"
    )


def write_policy(folder: Path, key: SigningKey) -> None:
    (folder / "keys.json").write_text(json.dumps(key_set(key)))
    rule = {"host": HOST, "private_addresses": ["127.0.0.0/8"]}
    policy = {
        "identities": [{"issuer": "https://issuer.test", "audience": "exitgate", "keys_file": "keys.json"}],
        "profiles": {
            team: {"subjects": [f"system:serviceaccount:{team}:*"], "allow": [rule]} for team in TEAMS
        },
    }
    (folder / "fleet.json").write_text(json.dumps(policy))


async def ask(gates: list[Running], passwords: list[str], count: int) -> Counter[int]:
    """Each client opens a connection to each replica, and sends `count` plain requests on it."""
    statuses: Counter[int] = Counter()
    turns = asyncio.Semaphore(32)

    async def client(gate: Running, password: str) -> None:
        credential = base64.b64encode(f"agent:{password}".encode()).decode()
        head = f"GET http://{HOST}/small HTTP/1.1\r\nHost: {HOST}\r\n"
        head += f"Proxy-Authorization: Basic {credential}\r\n\r\n"
        async with turns:
            reader, writer = await asyncio.open_connection("127.0.0.1", gate.port)
            for _ in range(count):
                writer.write(head.encode())
                statuses[status := int((await reader.readuntil(b"\r\n\r\n")).split()[1])] += 1
                if status != 200:
                    break
                await reader.readexactly(SMALL)
            writer.close()

    await asyncio.gather(*(client(gate, password) for password in passwords for gate in gates))
    return statuses


def cost(gates: list[Running], passwords: list[str], count: int) -> float:
    """Both replicas' CPU time for a request, in microseconds."""
    before = sum(gate.cpu_seconds() for gate in gates)
    statuses = asyncio.run(ask(gates, passwords, count))
    assert set(statuses) == {200}, statuses
    return (sum(gate.cpu_seconds() for gate in gates) - before) / statuses[200] * 1e6


def main() -> None:
    seal()
    with contextlib.ExitStack() as stack:
        rig = Rig(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        key, issuer = (
            SigningKey("one", rsa.generate_private_key(65537, 2048), "RS256"),
            Issuer(rig.state.grant_key),
        )
        write_policy(rig.folder, key)
        stack.enter_context(rig.origin())
        store = stack.enter_context(Valkey(rig.folder)).url()
        gates = [stack.enter_context(replica(rig, store, name)) for name in "ab"]
        kinds = {
            "token": key.pod_token,
            "grant": lambda team, pod: issuer.grant(f"{team}-{pod}", profile=team).token,
        }
        for make in kinds.values():
            cost(gates, [make(*PODS[0])], 200)
        first: dict[str, list[float]] = {kind: [] for kind in kinds}
        later: dict[str, list[float]] = {kind: [] for kind in kinds}
        passwords: dict[str, list[str]] = {}
        for _ in range(ROUNDS):
            for kind, make in kinds.items():
                passwords[kind] = [make(*pod) for pod in PODS]
                first[kind].append(cost(gates, passwords[kind], 1))
                later[kind].append(cost(gates, passwords[kind], REQUESTS))
        for kind in kinds:
            once, again = statistics.median(first[kind]), statistics.median(later[kind])
            print(f"{kind}: {once:,.0f} µs for a credential's first request, {again:,.0f} µs for a later one")

        started = time.perf_counter()
        subprocess.run([BIN / "exitgate", "revoke", "--store", store, "--profile", TEAMS[0]], check=True)
        print(f"revoking {TEAMS[0]}: one call, {time.perf_counter() - started:.1f} s")
        for kind in kinds:
            print(f"{kind}: statuses after that: {dict(asyncio.run(ask(gates, passwords[kind], 1)))}")


if __name__ == "__main__":
    main()
