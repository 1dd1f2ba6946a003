"""QoS 0 through a tunnel that is killed and cut. It is slow, so it runs beside other tests."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from threading import Event

import pytest
from paho.mqtt.enums import MQTTProtocolVersion

from .brokers import Brokers
from .certs import Certs
from .mqtt_client import Message, MqttClient
from .ports import free_port
from .relay import Relay
from .tunnels import Tunnels, offering, using
from .wait import wait_until
from .zipwire import Zipwire

KILLS = 20
# Longer than `resume`, which must not apply to a link that is only silent.
CUT_SECONDS = 75
_ROUNDS_A_SECOND = 5


@dataclass
class Outage:
    sent: list[Message]
    # By a subscriber at the broker, and by one at the site.
    received: list[list[Message]]
    logs: list[str]


@pytest.fixture(scope="session", autouse=True)
def _start_the_outage_first(request: pytest.FixtureRequest) -> None:
    if any("outage" in getattr(test, "fixturenames", ()) for test in request.session.items):
        request.getfixturevalue("outage")


@pytest.fixture(scope="session")
def outage(certs: Certs, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Future[Outage]]:
    abandoned = Event()
    with ThreadPoolExecutor() as pool, ExitStack() as stack:
        yield pool.submit(_endure, stack, tmp_path_factory.mktemp("outage"), certs, abandoned)
        abandoned.set()
        pool.shutdown()


def _endure(stack: ExitStack, folder: Path, certs: Certs, abandoned: Event) -> Outage:
    broker, port, mqtt = Brokers(stack, folder).mosquitto(), free_port(), 'protocol = "mqtt"'
    tunnels = Tunnels(Zipwire(stack, folder), certs, lambda to: stack.enter_context(Relay(to)))
    ends = tunnels.join(using("mqtt", port, mqtt), offering("mqtt", broker, mqtt))
    clients = [
        stack.enter_context(MqttClient(to, MQTTProtocolVersion.MQTTv311))
        for to in (broker, port, port, port, port)
    ]
    subscribers, publishers = clients[:2], clients[2:]
    for subscriber in subscribers:
        subscriber.subscribe("#")
    sent: list[Message] = []

    def publish(count: int) -> None:
        assert not abandoned.is_set()
        for n, publisher in enumerate(publishers):
            batch = [Message(str(n), b"%d" % (len(sent) + i), qos=0) for i in range(count)]
            publisher.publish(*batch)
            sent.extend(batch)

    def resumed() -> int:
        return ends.site.log.count("tunnel resumed")

    for _ in range(KILLS):
        before = resumed()
        publish(10)
        ends.link.kill()
        publish(10)
        wait_until(lambda before=before: resumed() > before, "a new link")  # type: ignore[misc]
    with ends.link.cut():
        for _ in range(CUT_SECONDS * _ROUNDS_A_SECOND):
            publish(1)
            abandoned.wait(1 / _ROUNDS_A_SECOND)
    publish(10)
    received = [[subscriber.receive() for _ in sent] for subscriber in subscribers]
    return Outage(sent, received, [ends.site.log, ends.hub.log])
