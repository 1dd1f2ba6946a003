"""Resets, outages, stalls and MTU black holes between a site and its hub."""

import select
import socket
from signal import SIGSTOP

import pytest

from support.data import noise
from support.network import HUB_ADDRESS
from support.rig import BROKER_PORT, RECOVERY_TIMEOUT, TUNNEL_PORT, build_plain_port_config
from support.transfer import assert_receives, send_in_background
from support.tunnels import offering
from support.wait import TIMEOUT

pytestmark = pytest.mark.background


def assert_resumed_without_resets(*ends):
    for end in ends:
        end.wait_for_log("tunnel resumed")
        assert end.log.count("tunnel up") == 1
        assert "reason=" not in end.log


def test_a_reset_at_the_hub_only_loses_no_message(rig):
    site, hub = rig.start_tunnel('resume = "3s"\nheartbeat = "15s"', 'resume = "3s"')
    client, broker = rig.open_stream(rig.open_broker_listener())
    # A pending acknowledgement would reveal the reset to the site.
    rig.sleep(3)
    rig.network.reset_flows()
    broker.sendall(b"command")
    hub.wait_for_log("link lost")
    assert_receives(client, b"command")
    assert_resumed_without_resets(site, hub)


def assert_delivery_after_outage(rig, listener, fail_link):
    """A client connects, writes and closes 6 s into an outage of 20 s."""
    with rig.network.drop_all_packets():
        fail_link()
        rig.sleep(6)
        with rig.connect_client() as client:
            client.sendall(b"reading")
        rig.sleep(14)
    listener.settimeout(TIMEOUT)
    broker = rig.accept_connection(listener)
    assert_receives(broker, b"reading")
    assert broker.recv(1) == b""


def test_a_write_during_an_outage_is_delivered_when_the_link_is_lost(rig):
    site, _ = rig.start_tunnel()
    listener = rig.open_broker_listener()
    earlier_client, _ = rig.open_stream(listener)

    def reset_link():
        rig.network.reset_flows()
        earlier_client.sendall(b"triggers the reset")
        site.wait_for_log("link lost")

    assert_delivery_after_outage(rig, listener, reset_link)


@pytest.mark.parametrize("route", ["tunnel", "plain"])
def test_a_write_during_an_outage_is_delivered_when_nothing_has_connected_yet(rig, route):
    if route == "tunnel":
        rig.start_hub()
    config = rig.build_site_config() if route == "tunnel" else build_plain_port_config()
    assert_delivery_after_outage(rig, rig.open_broker_listener(), lambda: rig.start_site(config))


@pytest.mark.parametrize("route", ["tunnel", "plain"])
def test_a_refusal_by_the_broker_is_not_retried(rig, route):
    site = rig.start_tunnel()[0] if route == "tunnel" else rig.start_site(build_plain_port_config())

    def wait_for_reply():
        client = rig.connect_client()
        # Far shorter than SYN retries, which last about two minutes.
        client.settimeout(15)
        client.sendall(b"reading")
        client.recv(1)

    with pytest.raises(ConnectionResetError):
        wait_for_reply()
    site.wait_for_log("reason=.*refused")


def test_new_clients_reach_the_second_hub_when_the_first_freezes_during_uploads(rig):
    second_address, second_broker_port = "10.55.2.3", BROKER_PORT + 1
    rig.network.add_hub_address(second_address)
    rig.network.limit_rate(8_000)
    first_hub = rig.start_hub(listen=f"{HUB_ADDRESS}:{TUNNEL_PORT}")
    rig.start_hub("", offering("main", second_broker_port), f"{second_address}:{TUNNEL_PORT}")
    first_listener = rig.open_broker_listener()
    second_listener = rig.open_broker_listener(second_broker_port)
    config = rig.build_site_config('heartbeat = "10s"', hosts=[HUB_ADDRESS, second_address])
    site = rig.start_site(config)
    site.wait_for_log(f"tunnel up.*{HUB_ADDRESS}")

    streams = [rig.open_stream(first_listener) for _ in range(40)]
    # Distinct, or a history would compress them. Together they exceed the link's socket buffers.
    uploads = [noise(500_000 + index) for index in range(len(streams))]
    for (client, _), upload in zip(streams, uploads, strict=True):
        rig.stack.enter_context(send_in_background(client, upload))
    for (_, broker), upload in zip(streams, uploads, strict=True):
        assert_receives(broker, upload[:1_000])
    first_hub.signal(SIGSTOP)

    # Clients that arrive before the site detects the freeze stay with the first hub.
    for _ in range(RECOVERY_TIMEOUT):
        rig.connect_client().sendall(b"new client")
        if select.select([second_listener], [], [], 1)[0]:
            break
    else:
        pytest.fail(f"no client reached the second hub in {RECOVERY_TIMEOUT} s")
    assert_receives(rig.accept_connection(second_listener), b"new client")
    site.wait_for_log(f"tunnel up.*{second_address}")


def test_a_download_continues_after_its_flow_is_silently_dropped(rig):
    site, hub = rig.start_tunnel()
    client, broker = rig.open_stream(rig.open_broker_listener())
    broker.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    messages = [b"price %d\n" % index for index in range(100)]
    for message in messages[:50]:
        broker.sendall(message)
        assert_receives(client, message)
        rig.sleep(0.1)
    rig.network.drop_flows()
    for message in messages[50:]:
        broker.sendall(message)
        rig.sleep(0.1)
    assert_receives(client, b"".join(messages[50:]))
    assert_resumed_without_resets(site, hub)


@pytest.mark.parametrize("onset", ["start", "transfer"])
@pytest.mark.parametrize(
    "directions", [["to_hub"], ["to_site"], ["to_hub", "to_site"]], ids="+".join
)
def test_data_crosses_a_path_that_drops_large_packets(rig, directions, onset):
    # The rate limit keeps most of the data unsent until the fault begins.
    rig.network.limit_rate(1_000)
    if onset == "start":
        rig.network.drop_large_packets(1_400, *directions)
    site, _ = rig.start_tunnel()
    client, broker = rig.open_stream(rig.open_broker_listener())
    sockets = {"to_hub": (client, broker), "to_site": (broker, client)}
    transfers = [(*sockets[way], noise(600_000 + index)) for index, way in enumerate(directions)]
    for sender, _, data in transfers:
        rig.stack.enter_context(send_in_background(sender, data))
    for _, receiver, data in transfers:
        assert_receives(receiver, data[:50_000])
    if onset == "transfer":
        rig.network.drop_large_packets(1_400, *directions)
    for _, receiver, data in transfers:
        assert_receives(receiver, data[50_000:])
    site.wait_for_log("smaller MSS")
