"""A minimal DNS server."""

import socket
import struct
from collections.abc import Sequence
from contextlib import suppress
from threading import Thread
from typing import Self

from .wait import TIMEOUT

_HEADER_SIZE = 12
_TYPE_A = _CLASS_IN = 1
# A response with recursion desired and available, and no error.
_RESPONSE_FLAGS = 0x8180
# A compression pointer to the name in the question.
_QUESTION_NAME = 0xC000 | _HEADER_SIZE


class DnsServer:
    """Resolves every name to `addresses`. With `None`, it counts queries and never responds."""

    def __init__(self, host: str, addresses: Sequence[str] | None) -> None:
        self._addresses = addresses
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.bind((host, 53))
        self._thread = Thread(target=self._serve_queries, daemon=True)
        self.query_count = 0

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        # On an unconnected socket this fails with ENOTCONN, but still wakes the thread.
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RD)
        self._thread.join(TIMEOUT)
        self._socket.close()

    def _serve_queries(self) -> None:
        while True:
            query, client = self._socket.recvfrom(512)
            if not query:
                return
            self.query_count += 1
            if self._addresses is not None:
                self._socket.sendto(_build_response(query, self._addresses), client)


def _build_response(query: bytes, addresses: Sequence[str]) -> bytes:
    name_end = query.index(0, _HEADER_SIZE) + 1
    (query_type,) = struct.unpack_from("!H", query, name_end)
    answers = [
        struct.pack("!HHHIH", _QUESTION_NAME, _TYPE_A, _CLASS_IN, 0, 4) + socket.inet_aton(address)
        for address in addresses
        if query_type == _TYPE_A
    ]
    header = query[:2] + struct.pack("!5H", _RESPONSE_FLAGS, 1, len(answers), 0, 0)
    return header + query[_HEADER_SIZE : name_end + 4] + b"".join(answers)
