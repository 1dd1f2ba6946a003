"""Solace's Python client, in front of a broker that cannot compress."""

from functools import partial

import pytest
from solace.messaging.errors.pubsubplus_client_error import (
    AuthenticationError,
    PubSubPlusClientError,
)

from support.data import inflate, noise, ticks
from support.ports import free_port
from support.smf_broker import SmfBroker
from support.solace_client import Mode, SolaceClient
from support.tunnels import offering, using
from support.wait import wait_until
from support.zipwire import tls

PLAIN = Mode()
MODES = {
    "deflate": Mode(compress=True),
    "tls": Mode(tls=True),
    "tls-deflate": Mode(tls=True, compress=True),
    "downgrade": Mode(tls=True, downgrade=True),
    "downgrade-deflate": Mode(tls=True, downgrade=True, compress=True),
}
# 16 KiB is a TLS record, and 32 KiB is deflate's window.
SIZES = [1, 100, 16_384, 32_769, 1_000_000, 30_000_000]


def modes(*names):
    return pytest.mark.parametrize("mode", [pytest.param(MODES[n], id=n) for n in names])


def after_tls(wire):
    """What follows the last TLS record."""
    at = 0
    while at < len(wire) and wire[at] in range(20, 24) and wire[at + 1] == 3:
        at += 5 + int.from_bytes(wire[at + 3 : at + 5])
    return wire[at:]


@pytest.fixture
def broker(stack):
    return stack.enter_context(SmfBroker())


@pytest.fixture
def client(certs):
    return partial(SolaceClient, ca=certs.ca)


@pytest.fixture
def port(zipwire, broker, certs, mode):
    """A port like 55003 or 55443, whichever the mode needs."""
    keys = certs.server.tls(allow_downgrade=mode.downgrade) if mode.tls else ""
    return zipwire.proxy(broker.port, keys).port


@modes(*MODES)
def test_messages_of_every_size_come_back(client, port, mode):
    with client(port, mode) as solace:
        for size in SIZES:
            assert solace.echoes(ticks(size)), size
        assert solace.echoes(noise(1_000_000))


@modes(*MODES)
def test_a_burst_comes_back_in_order(client, port, mode):
    messages = ticks(100_000).splitlines()
    with client(port, mode) as solace:
        for message in messages:
            solace.publish(message)
        assert [solace.receive() for _ in messages] == messages


@modes(*MODES)
def test_the_link_is_compressed_and_encrypted_as_asked(client, relay, port, mode):
    payload = ticks(500_000)
    link = relay(port)
    with client(link.port, mode) as solace:
        assert solace.echoes(payload)
        wires = bytes(link.to_broker), bytes(link.to_client)

    for wire in wires:
        if mode.compress:
            assert len(wire) < len(payload) / 2
        else:
            assert len(wire) > len(payload)
        clear = after_tls(wire)
        if mode.tls and not mode.downgrade:
            assert len(clear) == 0
        else:
            assert payload in (inflate(clear) if mode.compress else clear)


@pytest.mark.parametrize("mode", [Mode(tls=True, compress=c, tls_12=True) for c in (False, True)])
def test_tls_12_works_with_the_certificates_that_we_make(client, relay, port, mode):
    link = relay(port)
    with client(link.port, mode) as solace:
        assert solace.echoes(ticks(100_000))
    # TLS 1.3 would have encrypted the certificate.
    assert b"zipwire CA" in link.to_client


@modes("downgrade", "downgrade-deflate")
def test_a_downgrade_is_refused_by_default(zipwire, broker, certs, client, mode):
    proxy = zipwire.proxy(broker.port, certs.server.tls())
    refused = pytest.raises(PubSubPlusClientError, match=r"(?i)downgrade")
    with refused, client(proxy.port, mode):
        pass
    proxy.process.wait_for_log("allow_downgrade")
    assert broker.logins == 0


@modes(*MODES)
def test_a_wrong_password_arrives_as_one(client, port, mode):
    with pytest.raises(AuthenticationError, match="password"), client(port, mode, password="wrong"):
        pass


@modes(*MODES)
def test_keepalives_hold_a_quiet_connection(client, broker, port, mode):
    with client(port, mode, keepalive_ms=400) as solace:
        # The client gives up after three go unanswered.
        wait_until(lambda: broker.keepalives >= 5 or not solace.connected, "keepalives")
        assert solace.connected
        assert solace.echoes(b"still here")


def test_a_higher_level_sends_fewer_bytes(zipwire, broker, client, relay):
    payload = ticks(500_000)
    sent = {}
    for level in 1, 6, 9:
        link = relay(zipwire.proxy(broker.port, f"level = {level}").port)
        with client(link.port, MODES["deflate"]) as solace:
            assert solace.echoes(payload)
        sent[level] = len(link.to_client)
    # Deflate doesn't promise that 9 beats 6 on given data.
    assert max(sent[6], sent[9]) < sent[1] < len(payload) / 2


@modes(*MODES)
class TestTunnel:
    """A port like 55003 or 55443 at the site, and the broker beyond a tunnel."""

    @pytest.fixture
    def port(self):
        return free_port()

    @pytest.fixture(autouse=True)
    def ends(self, tunnels, broker, certs, port, mode):
        keys = certs.server.tls(allow_downgrade=mode.downgrade) if mode.tls else ""
        at_site = using("smf", port, keys + 'compression = "deflate"')
        return tunnels.join(at_site, offering("smf", broker.port))

    def test_messages_come_back_though_the_link_is_killed(self, client, ends, port, mode):
        with client(port, mode) as solace:
            for size in SIZES[:-1]:
                ends.link.kill()
                assert solace.echoes(ticks(size)), size
        assert max(len(ends.link.to_broker), len(ends.link.to_client)) < sum(SIZES[:-1]) / 2

    def test_a_wrong_password_arrives_as_one(self, client, port, mode):
        refused = pytest.raises(AuthenticationError, match="password")
        with refused, client(port, mode, password="wrong"):
            pass


class TestPair:
    """A client that doesn't compress, then two zipwires joined by TLS and deflate."""

    @pytest.fixture
    def far(self, zipwire, broker, certs):
        return zipwire.proxy(broker.port, 'protocol = "smf"\n' + certs.server.tls()).port

    @pytest.fixture
    def near(self, zipwire, certs):
        keys = 'protocol = "smf"\ncompression = "none"'
        link_keys = 'compression = "deflate"\n' + tls(ca=certs.ca)
        return lambda far: zipwire.proxy(far, keys, link_keys).port

    def test_messages_cross_compressed_and_encrypted(self, client, relay, near, far):
        link = relay(far)
        with client(near(link.port), PLAIN) as solace:
            for size in SIZES:
                assert solace.echoes(ticks(size)), size
            for wire in link.to_broker, link.to_client:
                assert len(wire) < sum(SIZES) / 2
                assert len(after_tls(wire)) == 0

    def test_a_wrong_password_arrives_as_one(self, client, near, far):
        refused = pytest.raises(AuthenticationError, match="password")
        with refused, client(near(far), PLAIN, password="wrong"):
            pass

    def test_the_near_end_negotiates(self, zipwire, certs, client, relay, near, far):
        # The far end would also accept deflate from the first byte, so look inside the TLS.
        raw = 'protocol = "raw"\ncompression = "none"\n'
        inside = relay(zipwire.proxy(far, raw, tls(ca=certs.ca)).port)
        opener = zipwire.proxy(inside.port, raw + certs.server.tls())
        with client(near(opener.port), PLAIN) as solace:
            assert solace.echoes(b"after the login")

        wire = bytes(inside.to_broker)
        end = int.from_bytes(wire[8:12])
        assert wire.startswith(bytes.fromhex("03 8c"))
        assert bytes.fromhex("95 00 00 00 06 02") in wire[:end]
        assert b"after the login" in inflate(wire[end:])
