"""One process in a race on a store: `python -m tests.support.racer JOB NAME STATE [URL]`.

It says "ready", waits for a line, and then prints one line for each thing that it won.
"""

import asyncio
import itertools
import os
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from exitgate.config.state import State
from exitgate.store import open_captures, open_ledger
from exitgate.store.ledger import Charge
from tests.support.stores import capture


async def contend(ledger, _, name):
    async def once(n):
        if not await ledger.spend([Charge("requests", 1, 100, 600), Charge("bytes", 7, 10**9, 600)]):
            print("spent")
        if await ledger.hold(f"{name}-{n}", {"busy": 5}):
            print("held")
        if await ledger.first(f"seen-{n}", 600):
            print("first")

    await asyncio.gather(*map(once, range(60)))
    print("done", flush=True)
    sys.stdin.read()


async def put_forever(_, captures, name):
    for n in itertools.count():
        await captures.put(capture(f"{name}-{n}"))
        os.write(1, f"{name}-{n}\n".encode())  # In one piece, since a kill can come at any moment.


async def claim_all(_, captures, name):
    while claim := await captures.claim():
        await captures.finish(claim, "{}", "kept")
        print(claim.capture.id)


@asynccontextmanager
async def racers(store, job, count, user="gate"):
    """Yield `count` processes that have all just been told to start."""
    processes = []
    try:
        for n in range(count):
            arguments = [job.__name__, f"p{n}", store.state.path, store.url(user) or ""]
            pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
            command = [sys.executable, "-m", __name__, *map(str, arguments)]
            processes.append(await asyncio.create_subprocess_exec(*command, cwd=ROOT, **pipes))
        for process in processes:
            assert await process.stdout.readline() == b"ready\n"
        for process in processes:
            process.stdin.write(b"\n")
        yield processes
    finally:
        for process in processes:
            if process.returncode is None:
                process.kill()
            await process.wait()


async def main(job, name, state, url):
    ledger, captures = open_ledger(url, State(Path(state))), open_captures(url, State(Path(state)))
    print("ready", flush=True)
    sys.stdin.readline()
    await globals()[job](ledger, captures, name)
    await ledger.close()
    await captures.close()


ROOT = Path(__file__).parents[2]

if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
