"""The configs under examples/, with their addresses and certificate paths changed."""

import json
import random
import re
import signal
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .certs import Certs
from .ports import LOOPBACK, free_port
from .process import Process, run
from .relay import Relay
from .zipwire import BINARY, Proxy, Zipwire

FOLDER = Path(__file__).parents[3] / "examples"

# Alone, it can't shrink to under half.
PASSWORD = "p" + random.Random(0).randbytes(200).hex()


@dataclass
class Pair:
    """Clients connect to `port`, and `link` lies between the two ends."""

    port: int
    link: Relay
    near: Process

    def assert_halved(self, messages: list[bytes]) -> None:
        """Each way, the link carried under half of these bytes, with TLS and framing counted."""
        size = sum(map(len, messages))
        for carried in len(self.link.to_broker), len(self.link.to_client):
            assert 0 < carried < size / 2, f"the link carried {carried} bytes for {size}"

    def assert_delivered_once(self, messages: list[bytes]) -> None:
        """Nothing shrinks these, and all their subscribers together cost little more than one."""
        size, carried = sum(map(len, messages)), len(self.link.to_client)
        assert size < carried < size * 1.25, f"the link carried {carried} bytes for {size}"

    def assert_login_is_forgotten(self, round_trip: Callable[[bytes], object]) -> None:
        """In a shared history, the first message with the password finds no earlier copy."""
        costs = []
        for _ in range(2):
            before = len(self.link.to_broker)
            round_trip(PASSWORD.encode())
            costs.append(len(self.link.to_broker) - before)
        assert costs[0] > len(PASSWORD) / 2 > costs[1]

    def profiles(self, folder: Path) -> list[Any]:
        """Stops the near end, and reads what went to the broker and what came from it."""
        self.near.signal(signal.SIGTERM)
        assert self.near.finish() == 0
        show = (BINARY, "profile", "show", "--json", folder, "--direction")
        return [json.loads(run(*show, direction)) for direction in ("to_broker", "to_client")]


class Examples:
    """Starts the ends of the example pair, for any broker, which last as long as `stack`."""

    def __init__(self, stack: ExitStack, zipwire: Zipwire, certs: Certs) -> None:
        self._stack = stack
        self._zipwire = zipwire
        self._certs = certs

    def pair(
        self, name: str, broker: int, history: str | None = None, profile: Path | None = None
    ) -> Pair:
        """With `profile`, the near end samples every message into that folder."""
        keys = {"compression": f'history = "{history}"'} if history else {}
        link = self._stack.enter_context(Relay(self.end(name, "far", broker, keys).port))
        if profile:
            keys["protocol"] = f'profile = {{ dir = "{profile}", sample = 1.0 }}'
        near = self.end(name, "near", link.port, keys)
        return Pair(near.port, link, near.process)

    def end(self, name: str, end: str, target: int, keys: dict[str, str] | None = None) -> Proxy:
        """Each line in `keys` is added where its key is set to something other than "none"."""
        port = free_port()
        config = (FOLDER / "pair" / f"{end}.toml").read_text()
        config = config.replace('"mqtt"', '"amqp"' if name == "rabbitmq" else f'"{name}"')
        for key, line in (keys or {}).items():
            config = re.sub(f'(?m)^{key} = "(?!none).*', f"\\g<0>\n{line}", config)
        config = set_address(config, "listen", port)
        config = set_address(config, "address", target)
        config = config.replace('"certs/', f'"{self._certs.ca.parent}/')
        return Proxy(port, self._zipwire.run(config))


def set_address(config: str, key: str, port: int) -> str:
    config, count = re.subn(f'(?m)^{key} = ".*"', f'{key} = "{LOOPBACK}:{port}"', config)
    assert count == 1, f"expected one {key}"
    return config
