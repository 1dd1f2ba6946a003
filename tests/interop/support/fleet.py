"""A hub and a managed site, set up and changed only by the commands."""

import json
import re
import signal
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from .ports import LOOPBACK, free_port
from .process import Process, run
from .zipwire import BINARY

_ANY_ADMIN = ("--admin", f"{LOOPBACK}:0")


class Fleet:
    """Its files are in the current directory. The site is named `plant`."""

    def __init__(self, stack: ExitStack, *hub_arguments: str | Path) -> None:
        self._stack = stack
        self.hub_port = free_port()
        run(BINARY, "hub", f"{LOOPBACK}:{self.hub_port}", *hub_arguments, *_ANY_ADMIN)
        self.hub = self.start_command("run")
        self.hub.wait_for_log(r"\bready\b")

    def start_command(self, *arguments: str) -> Process:
        return self._stack.enter_context(Process(BINARY, *arguments))

    def start_site(self, *options: str) -> dict[str, int]:
        """Returns the port that `invite` printed for each service."""
        printed = run(BINARY, "invite", "plant", *options, *_ANY_ADMIN).decode()
        self.site = self.start_command("run", "-c", "plant.toml")
        ports = {name: int(port) for name, port in re.findall(r"  (\S+): \S+:(\d+)", printed)}
        self.site.wait_for_log("applied the hub's settings")
        return ports

    def start_hub(self) -> None:
        """Kills the hub if it is running, and starts another."""
        self.hub.kill()
        self.hub = self.start_command("run")
        self.hub.wait_for_log("tunnel up")

    def set_tunnel_key(self, key: str, value: str) -> None:
        """Edits the hub's config, and asks it to reload."""
        path = Path("config.toml")
        text = re.sub(rf"^{key} = .*\n", "", path.read_text(), flags=re.MULTILINE)
        path.write_text(text.replace("[tunnel.tls]", f'{key} = "{value}"\n[tunnel.tls]'))
        self.hub.signal(signal.SIGHUP)

    def get_site(self) -> dict[str, Any]:
        site: dict[str, Any] = json.loads(run(BINARY, "site", "list", "--format", "json"))[0]
        return site
