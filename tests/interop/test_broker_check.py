"""`check --connect` against real brokers, with a plaintext broker leg."""

import getpass
import socket

import pytest

from support.ports import LOOPBACK, free_port
from support.process import Process
from support.wait import TIMEOUT
from support.zipwire import BINARY, port_config

TLS_HINT = "the broker speaks TLS, but this leg does not"


@pytest.fixture
def assert_check(tmp_path):
    """Checks `broker` with its own protocol and with "auto"."""

    def run_check(broker, protocol, requires_tls):
        for name in protocol, "auto":
            path = tmp_path / "checked.toml"
            path.write_text(port_config(free_port(), broker, f'protocol = "{name}"'))
            with Process(BINARY, "check", "--connect", "-c", path) as process:
                assert process.finish() == int(requires_tls), process.log
                assert (TLS_HINT in process.log) == requires_tls

    return run_check


@pytest.fixture
def tls_mosquitto(brokers, certs):
    # Started as root, it would otherwise change to a user that can't read the key.
    files = f"certfile {certs.server.cert}\nkeyfile {certs.server.key}\n"
    return brokers.mosquitto(f"{files}user {getpass.getuser()}\n")


def test_plaintext_brokers_pass(assert_check, brokers):
    assert_check(brokers.mosquitto(), "mqtt", requires_tls=False)
    assert_check(brokers.nats(), "nats", requires_tls=False)
    assert_check(brokers.redis(), "redis", requires_tls=False)
    assert_check(brokers.rabbitmq("password"), "amqp", requires_tls=False)


def test_tls_only_mosquitto_fails(assert_check, tls_mosquitto):
    assert_check(tls_mosquitto, "mqtt", requires_tls=True)


def test_tls_only_redis_fails(assert_check, brokers, certs):
    port = free_port()
    files = ("--tls-cert-file", str(certs.server.cert), "--tls-key-file", str(certs.server.key))
    brokers.redis("--tls-port", str(port), "--tls-auth-clients", "no", *files)
    assert_check(port, "redis", requires_tls=True)


def test_nats_that_accepts_both_passes(assert_check, brokers, certs):
    tls = f'tls {{ cert_file: "{certs.server.cert}", key_file: "{certs.server.key}" }}'
    assert_check(brokers.nats(f"{tls}\nallow_non_tls: true"), "nats", requires_tls=False)


def test_a_client_of_tls_only_mosquitto_gets_the_cause_logged(zipwire, tls_mosquitto):
    proxy = zipwire.proxy(tls_mosquitto, 'protocol = "mqtt"\ncompression = "none"')
    with socket.create_connection((LOOPBACK, proxy.port), TIMEOUT) as client:
        client.sendall(b"\x10\x0c\0\x04MQTT\x04\x02\0\x3c\0\0")
        assert TLS_HINT in proxy.process.wait_for_log(f"WARN.*{TLS_HINT}")
