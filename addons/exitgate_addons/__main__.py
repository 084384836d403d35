"""Started by `exitgate.launch` with two descriptors: the listening socket, and the line to the supervisor."""

import gc
import logging
import signal
import socket
import sys
from multiprocessing.connection import Connection

import uvloop

from exitgate.errors import ExitgateError


async def serve(listener: socket.socket, supervisor: Connection) -> None:
    from exitgate_addons.process import GateProcess

    await GateProcess(supervisor.recv(), supervisor).run(listener)


def main() -> None:
    gc.set_threshold(10_000)  # Imports make next to no garbage, and a flow is freed without the collector.
    logging.basicConfig(format="exitgate: %(message)s")
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # Reloading is the supervisor's job.
    try:
        uvloop.run(serve(socket.socket(fileno=int(sys.argv[1])), Connection(int(sys.argv[2]))))
    except ExitgateError as error:
        sys.exit(f"exitgate: {error}")
    except EOFError:
        sys.exit(1)  # The supervisor gave up before this process had begun.


main()
