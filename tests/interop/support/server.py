"""A TCP server for stand-in brokers."""

import socket
from collections.abc import Callable
from contextlib import suppress
from threading import Thread
from typing import Self

from .ports import LOOPBACK
from .wait import TIMEOUT


class Server:
    """Serves each connection to `host` and `port` on a thread of its own.

    Socket errors only end their connection. Any other exception in `handle` fails the test.
    """

    def __init__(
        self, handle: Callable[[socket.socket], None], port: int = 0, host: str = LOOPBACK
    ) -> None:
        self._handle = handle
        self._listener = socket.create_server((host, port))
        self._connections: dict[socket.socket, Thread] = {}
        self._acceptor = Thread(target=self._accept, daemon=True)
        self.port: int = self._listener.getsockname()[1]

    def __enter__(self) -> Self:
        self._acceptor.start()
        return self

    def __exit__(self, *_: object) -> None:
        _stop(self._listener, self._acceptor)
        for connection, thread in self._connections.items():
            _stop(connection, thread)

    def _accept(self) -> None:
        with suppress(OSError), self._listener:
            while True:
                connection, _ = self._listener.accept()
                thread = Thread(target=self._serve, args=(connection,), daemon=True)
                self._connections[connection] = thread
                thread.start()

    def _serve(self, connection: socket.socket) -> None:
        with suppress(OSError), connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            self._handle(connection)


def echo(connection: socket.socket) -> None:
    while data := connection.recv(1 << 16):
        connection.sendall(data)


def _stop(sock: socket.socket, thread: Thread) -> None:
    # Unlike close, shutdown wakes a thread that is blocked on the socket.
    with suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)
    thread.join(TIMEOUT)
