"""A private network, site - router - hub, with faults injected at the router."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Literal

from .namespace import Namespace

type Direction = Literal["to_hub", "to_site"]

# Each end may use any other address in its /24. No route leads out of the /16.
SITE_ADDRESS = "10.55.1.2"
HUB_ADDRESS = "10.55.2.2"
_SITE_GATEWAY = "10.55.1.1"
_HUB_GATEWAY = "10.55.2.1"
_PREFIX = "10.55.0.0/16"

_SYN = "tcp flags & (syn | ack) == syn"
_RULESET = f"""
    table ip router {{
        counter syns {{}}
        set seen_flows {{ type inet_service . ipv4_addr; flags dynamic; }}
        chain faults {{ type filter hook forward priority 0; }}
        chain outage {{ type filter hook forward priority 1; }}
        chain statistics {{ type filter hook forward priority 2; {_SYN} counter name syns; }}
    }}
"""


class Network:
    """Three namespaces that last as long as `stack`. Router interfaces are named by `Direction`."""

    def __init__(self, stack: ExitStack) -> None:
        self.site = stack.enter_context(Namespace())
        self.hub = stack.enter_context(Namespace())
        self._router = stack.enter_context(Namespace())
        self._attach_end(self.site, "to_site", SITE_ADDRESS, _SITE_GATEWAY)
        self._attach_end(self.hub, "to_hub", HUB_ADDRESS, _HUB_GATEWAY)
        self._router.run_command("sysctl -w net.ipv4.ip_forward=1")
        self._run_nft(_RULESET)

    def limit_rate(self, kbit_per_second: int, queue_ms: int = 100) -> None:
        """Applies to each direction. A packet that would be queued for longer is dropped."""
        for interface in "to_hub", "to_site":
            self._router.run_command(
                f"tc qdisc replace dev {interface} root "
                f"tbf rate {kbit_per_second}kbit burst 1600 latency {queue_ms}ms"
            )

    @contextmanager
    def drop_all_packets(self) -> Iterator[None]:
        self._run_nft("add rule ip router outage drop")
        yield
        self._run_nft("flush chain ip router outage")

    def drop_large_packets(self, max_size: int, *directions: Direction) -> None:
        """Drops IP packets of more than `max_size` bytes, and sends no ICMP."""
        for direction in directions:
            self._add_fault(f"oifname {direction} ip length > {max_size} drop")

    def drop_first_syns(self) -> None:
        """Each handshake then takes TCP's initial retransmission timeout of 1 s."""
        flow = "tcp sport . ip daddr"
        self._add_fault(f"{_SYN} {flow} != @seen_flows add @seen_flows {{ {flow} }} drop")

    def drop_flows(self) -> None:
        """Silently drops the connections that are established now. New ones pass."""
        self._add_flow_faults("drop")

    def reset_flows(self) -> None:
        """As a NAT that lost its mappings: an end gets a reset only when it next sends."""
        self._add_flow_faults("reject with tcp reset")

    def add_hub_address(self, address: str) -> None:
        self.hub.run_command(f"ip address add {address}/24 dev uplink")

    def set_site_address(self, address: str) -> None:
        """Changes the source address of the site's new connections."""
        self.site.run_command(f"ip address add {address}/24 dev uplink")
        self.site.run_command(f"ip route replace {_PREFIX} via {_SITE_GATEWAY} src {address}")

    def count_syns(self) -> int:
        """The connection attempts that have crossed the router."""
        listing = json.loads(self._router.run_command("nft --json list counter ip router syns"))
        return int(listing["nftables"][-1]["counter"]["packets"])

    def _attach_end(self, end: Namespace, interface: Direction, address: str, gateway: str) -> None:
        add_pair = f"link add {interface} type veth peer uplink netns {end.path}\n"
        add_route = f"route add {_PREFIX} via {gateway}\n"
        self._router.run_command("ip -batch -", add_pair + _build_device_setup(interface, gateway))
        end.run_command("ip -batch -", _build_device_setup("uplink", address) + add_route)

    def _add_flow_faults(self, verdict: str) -> None:
        sockets = self.site.run_command(f"ss -Htn state established dst {_PREFIX}").splitlines()
        assert sockets, "the site has no established connection across the router"
        for line in sockets:
            address, port = line.split()[2].split(":")
            self._add_fault(f"ip saddr {address} tcp sport {port} {verdict}")
            self._add_fault(f"ip daddr {address} tcp dport {port} {verdict}")

    def _add_fault(self, rule: str) -> None:
        self._run_nft(f"add rule ip router faults {rule}")

    def _run_nft(self, script: str) -> None:
        self._router.run_command("nft -f -", script + "\n")


def _build_device_setup(device: str, address: str) -> str:
    # With segmentation offload, the router would see packets of up to 64 KiB.
    return (
        f"address add {address}/24 dev {device}\n"
        f"link set {device} gso_max_segs 1 addrgenmode none\n"
        f"link set {device} up\n"
    )
