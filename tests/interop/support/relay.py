"""Measuring what a link carried, and breaking it."""

import ctypes
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Thread

from .ports import LOOPBACK
from .server import Server

_ATTACH_FILTER, _DETACH_FILTER = 26, 27
# Classic BPF: keep none of the packet.
_DROP = ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, 0))


class Relay(Server):
    """Forwards to a loopback port, and keeps each direction's bytes.

    Bytes are kept before they are passed on, so whatever has arrived is already counted.
    A reset is passed on as a plain close: test how connections end without a relay.
    """

    def __init__(self, target: int) -> None:
        super().__init__(self._forward)
        self._target = target
        self.to_broker = bytearray()
        self.to_client = bytearray()
        self._sockets: list[socket.socket] = []

    def kill(self) -> None:
        """Resets its connections, and loses what is in them."""
        unspecified = bytes(16)
        for sock in self._open_sockets():
            ctypes.CDLL(None).connect(sock.fileno(), unspecified, len(unspecified))

    @contextmanager
    def cut(self) -> Iterator[None]:
        """Hears nothing for a while, and so answers nothing, not even a new connection."""
        sockets = [self._listener, *self._open_sockets()]
        program = struct.pack("HP", 1, ctypes.addressof(_DROP))
        for sock in sockets:
            sock.setsockopt(socket.SOL_SOCKET, _ATTACH_FILTER, program)
        yield
        for sock in sockets:
            with suppress(OSError):
                sock.setsockopt(socket.SOL_SOCKET, _DETACH_FILTER, 0)

    def _open_sockets(self) -> list[socket.socket]:
        return [sock for sock in self._sockets if sock.fileno() >= 0]

    def _forward(self, client: socket.socket) -> None:
        with socket.create_connection((LOOPBACK, self._target)) as broker:
            broker.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            self._sockets += client, broker
            back = Thread(target=_pump, args=(broker, client, self.to_client), daemon=True)
            back.start()
            _pump(client, broker, self.to_broker)
            back.join()


def _pump(source: socket.socket, sink: socket.socket, record: bytearray) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 16):
            record += data
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
