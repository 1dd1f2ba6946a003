"""Resolving a name and connecting to its addresses, for a tunnel and for a broker leg."""

import re
from contextlib import suppress

import pytest

from support.dns import DnsServer
from support.network import HUB_ADDRESS
from support.rig import build_plain_port_config
from support.transfer import assert_echoes

pytestmark = [pytest.mark.background, pytest.mark.parametrize("route", ["tunnel", "plain"])]

NAME = "hub.test"


def build_config(rig, route):
    if route == "tunnel":
        return rig.build_site_config(hosts=[NAME])
    return build_plain_port_config(NAME)


def assert_connects(rig, route, **resolver):
    rig.start_echo_broker()
    if route == "tunnel":
        rig.start_hub()
    site = rig.start_site(build_config(rig, route), **resolver)
    if route == "tunnel":
        site.wait_for_log("tunnel up")
    assert_echoes(rig.connect_client())
    assert "cannot reach" not in site.log


def test_the_second_nameserver_answers_when_the_first_is_silent(rig, route):
    silent_address = "10.55.2.53"
    rig.network.add_hub_address(silent_address)
    with rig.network.hub.activate():
        silent_server = rig.stack.enter_context(DnsServer(silent_address, None))
        rig.stack.enter_context(DnsServer(HUB_ADDRESS, [HUB_ADDRESS]))
    assert_connects(rig, route, nameservers=[silent_address, HUB_ADDRESS])
    assert silent_server.query_count > 0


def test_six_addresses_with_slow_handshakes_connect(rig, route):
    addresses = [f"10.55.2.{host}" for host in range(11, 17)]
    for address in addresses:
        rig.network.add_hub_address(address)
    rig.network.drop_first_syns()
    assert_connects(rig, route, hosts_file={NAME: addresses})


def test_the_log_names_the_error_of_each_address(rig, route):
    expected_errors = {
        HUB_ADDRESS: "Connection refused",
        "10.55.3.1": "No route to host",
        "10.56.0.1": "Network is unreachable",
    }
    rig.network.site.run_command("ip route add unreachable 10.55.3.1")
    site = rig.start_site(build_config(rig, route), hosts_file={NAME: list(expected_errors)})
    if route == "tunnel":
        site.wait_for_log("cannot reach the tunnel's other end")
    else:
        with suppress(ConnectionError):
            rig.connect_client().sendall(b"hello")
        site.wait_for_log("reason=")
    for address, error in expected_errors.items():
        # The error follows its address, with no other address between them.
        pattern = rf"{re.escape(address)}\b(?:(?!10\.5[56]\.).)*{error}"
        assert re.search(pattern, site.log, re.IGNORECASE), f"no {error!r} for {address}"
