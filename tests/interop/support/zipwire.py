"""The binary under test."""

import json
import os
import re
import signal
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from .ports import LOOPBACK, free_port
from .process import Process

ROOT = Path(__file__).parents[3]
BINARY = Path(os.environ.get("ZIPWIRE", ROOT / "target/debug/zipwire")).resolve()


@dataclass
class Proxy:
    """A zipwire that serves one port."""

    port: int
    process: Process


class Zipwire:
    """Starts zipwires, which last as long as `stack`. `launcher` is a command prefix."""

    def __init__(self, stack: ExitStack, folder: Path, launcher: Sequence[str] = ()) -> None:
        self._stack = stack
        self._folder = folder
        self._launcher = launcher
        self._configs = 0
        self._paths: dict[Process, Path] = {}

    def run(self, config: str) -> Process:
        """Runs this TOML, and returns once every port is bound."""
        process = self._start("run", config)
        process.wait_for_log(r"\bready\b")
        return process

    def reload(self, process: Process, config: str) -> None:
        """Returns once the log has the result."""

        def results() -> int:
            return len(re.findall(r" reloaded$| reload failed", process.log, re.MULTILINE))

        before = results()
        self._paths[process].write_text(config)
        process.signal(signal.SIGHUP)
        process.wait_until(lambda: results() > before, "the reload")

    def check(self, config: str) -> Process:
        return self._start("check", config)

    def proxy(self, broker: int, keys: str = "", broker_keys: str = "") -> Proxy:
        """Serves a free port in front of `broker`."""
        port = free_port()
        return Proxy(port, self.run(port_config(port, broker, keys, broker_keys)))

    def _start(self, command: str, config: str) -> Process:
        self._configs += 1
        path = self._folder / f"zipwire-{self._configs}.toml"
        path.write_text(config)
        process = self._stack.enter_context(Process(*self._launcher, BINARY, command, "-c", path))
        self._paths[process] = path
        return process


def admin_config(port: int, host: str = LOOPBACK) -> str:
    return f'[admin]\nlisten = "{host}:{port}"\n'


def port_config(
    port: int, broker: int, keys: str = "", broker_keys: str = "", host: str = LOOPBACK
) -> str:
    """A `[[port]]` on loopback, with further TOML for each leg."""
    return f"""
        [[port]]
        listen = "{host}:{port}"
        {keys}
        [port.broker]
        address = "{LOOPBACK}:{broker}"
        {broker_keys}
    """


def tls(**keys: Path | str | bool) -> str:
    """A leg's `tls` table, as a line of TOML."""
    pairs = (f"{key} = {json.dumps(value, default=str)}" for key, value in keys.items())
    return f"tls = {{ {', '.join(pairs)} }}\n"
