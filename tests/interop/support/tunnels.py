"""The two ends of a tunnel."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .certs import Certs
from .examples import FOLDER, Pair, set_address
from .ports import LOOPBACK, free_port
from .process import Process
from .relay import Relay
from .zipwire import Zipwire


def offering(name: str, broker: int, keys: str = "") -> str:
    return f"""
        [[port]]
        name = "{name}"
        tunnel = "link"
        broker.address = "{LOOPBACK}:{broker}"
        {keys}
    """


def using(name: str, port: int, keys: str = "") -> str:
    return f"""
        [[port]]
        name = "{name}"
        listen = "{LOOPBACK}:{port}"
        broker.tunnel = "link"
        {keys}
    """


@dataclass
class Ends:
    site: Process
    link: Relay
    hub: Process


@dataclass
class Tunnels:
    """Starts zipwires whose `[[tunnel]]` is named "link"."""

    zipwire: Zipwire
    certs: Certs
    relay: Callable[[int], Relay]

    def listening(self, port: int, keys: str = "") -> str:
        tls = self.certs.server.tls(client_ca=self.certs.ca)
        return f'[[tunnel]]\nname = "link"\nlisten = "{LOOPBACK}:{port}"\n{tls}{keys}\n'

    def dialling(self, port: int, keys: str = "") -> str:
        tls = self.certs.client.tls(ca=self.certs.ca)
        return f'[[tunnel]]\nname = "link"\nconnect = "{LOOPBACK}:{port}"\n{tls}{keys}\n'

    def join(self, at_site: str, at_hub: str, keys: str = "") -> Ends:
        """Returns once the tunnel is up. Each end has its own ports, and both have `keys`."""
        port = free_port()
        hub = self.zipwire.run(self.listening(port, keys) + at_hub)
        link = self.relay(port)
        site = self.zipwire.run(self.dialling(link.port, keys) + at_site)
        for end in site, hub:
            end.wait_for_log("tunnel up")
        return Ends(site, link, hub)

    def pair(
        self, name: str, broker: int, history: str | None = None, profile: Path | None = None
    ) -> Pair:
        """As `Examples.pair`, with that broker's part of the example tunnel."""
        keys = f'history = "{history}"\n' if history else ""
        sample = f'profile = {{ dir = "{profile}", sample = 1.0 }}' if profile else ""
        port, listen = free_port(), free_port()
        hub = self._example("hub", name, keys, {"listen": listen, "broker.address": broker})
        self.zipwire.run(hub)
        link = self.relay(listen)
        site = self._example("site", name, keys, {"connect": link.port, "listen": port})
        process = self.zipwire.run(site + sample)
        process.wait_for_log("tunnel up")
        return Pair(port, link, process)

    def _example(self, end: str, service: str, keys: str, ports: dict[str, int]) -> str:
        text = (FOLDER / "tunnel" / f"{end}.toml").read_text()
        tunnel, *tables = text.replace('"certs/', f'"{self.certs.ca.parent}/').split("[[port]]")
        (table,) = (table for table in tables if f'name = "{service}"' in table)
        config = f"{tunnel}{keys}[[port]]{table}"
        for key, port in ports.items():
            config = set_address(config, key, port)
        return config
