"""Free loopback ports, for programs that must be told one before they bind it."""

import random
import socket

LOOPBACK = "127.0.0.1"

# Below the ephemeral range, so that no outgoing connection takes a port before its owner binds it.
# Shuffled, so that two runs on one machine seldom meet.
_unused = random.sample(range(20_000, 30_000), 10_000)


def free_port() -> int:
    while True:
        port = _unused.pop()
        try:
            socket.create_server((LOOPBACK, port)).close()
        except OSError:
            continue
        return port


def is_listening(port: int, host: str = LOOPBACK) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0
