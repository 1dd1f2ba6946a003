"""Mosquitto and Paho, through examples/tunnel and examples/pair."""

import pytest
from paho.mqtt.client import MQTTv5, MQTTv311

from support.data import messages, ticks
from support.mqtt_client import Message, MqttClient


@pytest.fixture
def broker(brokers):
    return brokers.mosquitto()


@pytest.fixture
def pair(way, broker):
    return way.pair("mqtt", broker)


@pytest.fixture(params=[MQTTv311, MQTTv5], ids=["3.1.1", "5"])
def connect(request, stack):
    return lambda port, will=None: stack.enter_context(MqttClient(port, request.param, will))


@pytest.mark.parametrize("qos", [0, 1, 2])
def test_messages_arrive_identical(connect, pair, qos):
    # MQTT's length field grows to three bytes at 16 KiB, and to four at 2 MiB.
    payloads = [*messages(100), ticks(20_000), ticks(2_100_000)]
    sent = [Message("ticks", payload, qos) for payload in payloads]
    subscriber = connect(pair.port)
    subscriber.subscribe("ticks")
    connect(pair.port).publish(*sent)
    assert [subscriber.receive() for _ in sent] == sent
    pair.assert_halved(payloads)


def test_a_retained_message_reaches_a_later_subscriber(connect, pair):
    retained = Message("ticks", ticks(50_000), retain=True)
    connect(pair.port).publish(retained)
    subscriber = connect(pair.port)
    subscriber.subscribe("ticks")
    assert subscriber.receive() == retained
    pair.assert_halved([retained.payload])


def test_a_will_crosses_the_link_when_its_client_drops(connect, pair):
    will = Message("status", ticks(50_000))
    subscriber = connect(pair.port)
    subscriber.subscribe(will.topic)
    connect(pair.port, will).drop()
    assert subscriber.receive() == will
    # On its way there it is part of a login, which a tunnel doesn't compress.
    assert len(pair.link.to_client) < len(will.payload) / 2


def test_a_will_is_published_when_the_near_end_is_killed(connect, examples, broker):
    will = Message("status", b"gone")
    watcher = connect(broker)
    watcher.subscribe(will.topic)
    # No relay, so that the far end sees the reset itself.
    near = examples.end("mqtt", "near", examples.end("mqtt", "far", broker).port)
    connect(near.port, will)
    near.process.kill()
    assert watcher.receive() == will
