"""The set-up commands against a Kafka cluster that has only a SASL_SSL listener."""

import os
import re

import pytest

from support.data import messages
from support.kafka import PARTITIONS
from support.kafka_clients import Confluent, Record
from support.kafka_secure import MECHANISMS
from support.ports import LOOPBACK, free_port
from support.process import Process, run
from support.zipwire import BINARY

ANY_ADMIN = ("--admin", f"{LOOPBACK}:0")

pytestmark = pytest.mark.parametrize("mechanism", MECHANISMS)


@pytest.fixture
def run_hub(secure_cluster, mechanism, tmp_path, monkeypatch):
    """Runs `zipwire hub` in `tmp_path`, and returns its exit status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run_with_password(password):
        command = ["hub", f"{LOOPBACK}:{free_port()}", f"kafka=kafka://{secure_cluster.bootstrap}"]
        command += ["--broker-ca", secure_cluster.ca, "--sasl-user", secure_cluster.user]
        command += ["--sasl-mechanism", mechanism, *ANY_ADMIN]
        with Process(BINARY, *command, env=os.environ | {"ZIPWIRE_SASL_PASSWORD": password}) as hub:
            return hub.finish(), hub.output.decode(), hub.log

    return run_with_password


def parse_service_ports(output):
    """Maps each broker id to the port that is printed for its service."""
    pairs = re.findall(r"^  kafka-(\d+): \S*127\.0\.0\.1:(\d+)", output, re.MULTILINE)
    return {int(broker_id): int(port) for broker_id, port in pairs}


def test_hub_discovers_both_brokers(run_hub, secure_cluster, tmp_path):
    status, stdout, stderr = run_hub(secure_cluster.password)
    assert status == 0, stderr
    assert parse_service_ports(stdout) == dict(enumerate(secure_cluster.ports))
    files = [path.read_text() for path in tmp_path.rglob("*") if path.is_file()]
    assert files
    assert not any(secure_cluster.password in text for text in [stdout, stderr, *files])


def test_wrong_password_is_reported_and_writes_nothing(run_hub, tmp_path):
    password = "not-the-secret"
    status, stdout, stderr = run_hub(password)
    assert status != 0
    assert "wrong user or password" in stderr
    assert password not in stdout + stderr
    assert not list(tmp_path.iterdir())


def test_site_client_produces_and_consumes(run_hub, secure_cluster, mechanism, stack):
    status, _, stderr = run_hub(secure_cluster.password)
    assert status == 0, stderr
    ports = parse_service_ports(run(BINARY, "invite", "plant", *ANY_ADMIN).decode())
    assert list(ports) == [0, 1]
    stack.enter_context(Process(BINARY, "run")).wait_for_log(r"\bready\b")
    stack.enter_context(Process(BINARY, "run", "-c", "plant.toml")).wait_for_log("tunnel up")

    # The brokers lead alternate partitions. Without TLS, a client reaches them only by the tunnel.
    topic, login = secure_cluster.new_topic(), secure_cluster.get_site_login(mechanism)
    sent = [Record(partition, value) for partition in range(PARTITIONS) for value in messages(25)]
    Confluent().produce(ports[0], topic, sent, **login)
    assert Confluent().consume(ports[1], topic, sent, **login) == sent
