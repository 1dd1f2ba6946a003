"""The four commands that set up a tunnel, with real brokers and clients."""

import re

import pytest
from paho.mqtt.client import MQTTv5

from support.data import messages
from support.kafka import metadata
from support.kafka_clients import Confluent, Record
from support.mqtt_client import Message, MqttClient
from support.ports import LOOPBACK, free_port
from support.process import Process, run
from support.zipwire import BINARY

ANY_ADMIN = ("--admin", f"{LOOPBACK}:0")


@pytest.fixture
def site_ports(stack, tmp_path, monkeypatch):
    """Sets up both ends for a service, and gives the ports that `invite` printed."""

    def set_up(service):
        monkeypatch.chdir(tmp_path)
        run(BINARY, "hub", f"localhost:{free_port()}", service, *ANY_ADMIN)
        printed = run(BINARY, "invite", "plant-1", *ANY_ADMIN).decode()
        stack.enter_context(Process(BINARY, "run")).wait_for_log(r"\bready\b")
        stack.enter_context(Process(BINARY, "run", "-c", "plant-1.toml")).wait_for_log("tunnel up")
        return [int(port) for port in re.findall(r": 127\.0\.0\.1:(\d+)", printed)]

    return set_up


def test_mosquitto(stack, site_ports, brokers):
    broker = brokers.mosquitto()
    [port] = site_ports(f"mqtt={LOOPBACK}:{broker}")
    at_site, at_hub = (stack.enter_context(MqttClient(number, MQTTv5)) for number in (port, broker))
    at_hub.subscribe("readings")
    sent = [Message("readings", payload, 1) for payload in messages(20)]
    at_site.publish(*sent)
    assert [at_hub.receive() for _ in sent] == sent


def test_kafka(site_ports, cluster, topic):
    ports = site_ports(f"kafka={LOOPBACK}:{cluster.direct[0]}")
    announced = [broker.port for _, broker in sorted(metadata(ports[0], topic).brokers.items())]
    assert announced == ports
    assert not set(ports) & set(cluster.direct)
    sent = [Record(n // 26, value) for n, value in enumerate(messages(100))]
    Confluent().produce(ports[0], topic, sent)
    assert Confluent().consume(ports[1], topic, sent) == sent
