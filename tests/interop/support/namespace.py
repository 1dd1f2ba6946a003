"""Private network namespaces. They need root."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from .process import run


class Namespace:
    """It has no name, so the kernel removes it with its last process, socket and descriptor."""

    def __init__(self) -> None:
        with _restore_namespace():
            os.unshare(os.CLONE_NEWNET)
            self._descriptor = _open_current_namespace()
        self.path = f"/proc/{os.getpid()}/fd/{self._descriptor}"

    def __enter__(self) -> Self:
        self.run_command("ip link set lo up")
        return self

    def __exit__(self, *_: object) -> None:
        # A later activate() must fail, and not use a descriptor number that has been reused.
        descriptor, self._descriptor = self._descriptor, -1
        os.close(descriptor)

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Sockets, threads and processes that this thread creates meanwhile belong to it."""
        with _restore_namespace():
            os.setns(self._descriptor, os.CLONE_NEWNET)
            yield

    def run_command(self, command: str, stdin: str = "") -> str:
        """Splits `command` at whitespace, and returns its output."""
        with self.activate():
            return run(*command.split(), stdin=stdin.encode()).decode()


def _open_current_namespace() -> int:
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


@contextmanager
def _restore_namespace() -> Iterator[None]:
    original = _open_current_namespace()
    try:
        yield
    finally:
        os.setns(original, os.CLONE_NEWNET)
        os.close(original)
