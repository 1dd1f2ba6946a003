"""Bulk data between two sockets that the test holds."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Thread

from .wait import TIMEOUT


@contextmanager
def send_in_background(sender: socket.socket, data: bytes) -> Iterator[None]:
    """Socket errors are ignored, because the receiver detects missing data."""

    def send_data() -> None:
        with suppress(OSError):
            sender.sendall(data)

    thread = Thread(target=send_data, daemon=True)
    thread.start()
    try:
        yield
    finally:
        # This wakes the thread if it is blocked.
        with suppress(OSError):
            sender.shutdown(socket.SHUT_WR)
        thread.join(TIMEOUT)


def assert_receives(receiver: socket.socket, expected: bytes) -> None:
    """The socket's timeout applies to each read."""
    offset = 0
    while offset < len(expected):
        try:
            chunk = receiver.recv(len(expected) - offset)
        except OSError as error:
            error.add_note(f"after {offset} of {len(expected)} bytes")
            raise
        assert chunk, f"closed after {offset} of {len(expected)} bytes"
        assert expected.startswith(chunk, offset), f"the data differs after offset {offset}"
        offset += len(chunk)


def assert_echoes(client: socket.socket, message: bytes = b"hello") -> None:
    client.sendall(message)
    assert_receives(client, message)
