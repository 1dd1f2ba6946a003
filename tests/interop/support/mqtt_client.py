"""Paho's MQTT client, with calls that wait for the broker's answer."""

import socket
from pathlib import Path
from queue import SimpleQueue
from typing import NamedTuple, Self

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.reasoncodes import ReasonCode

from .ports import LOOPBACK
from .wait import TIMEOUT, wait_until


class Message(NamedTuple):
    topic: str
    payload: bytes
    qos: int = 1
    retain: bool = False


class MqttClient:
    def __init__(
        self, port: int, version: MQTTProtocolVersion, will: Message | None = None
    ) -> None:
        self._port = port
        self._inbox: SimpleQueue[MQTTMessage] = SimpleQueue()
        self._granted: SimpleQueue[list[ReasonCode]] = SimpleQueue()
        # Reconnecting would hide a broken link.
        self._paho = Client(
            CallbackAPIVersion.VERSION2, protocol=version, reconnect_on_failure=False
        )
        self._paho.on_message = lambda _client, _data, message: self._inbox.put(message)
        self._paho.on_subscribe = lambda _client, _data, _id, codes, _: self._granted.put(codes)
        if will:
            self._paho.will_set(*will)

    def set_login(self, user: str, password: str) -> Self:
        self._paho.username_pw_set(user, password)
        return self

    def set_tls(self, ca: Path) -> Self:
        self._paho.tls_set(str(ca))
        return self

    def __enter__(self) -> Self:
        # With no keepalive, only the end of the connection can set off a will.
        self._paho.connect(LOOPBACK, self._port, keepalive=0)
        self._paho.loop_start()
        wait_until(self._paho.is_connected, "CONNACK")
        return self

    def __exit__(self, *_: object) -> None:
        self._paho.disconnect()
        self._paho.loop_stop()

    def subscribe(self, topic: str) -> None:
        self._paho.subscribe(topic, qos=2)
        assert self._granted.get(timeout=TIMEOUT) == [2]

    def publish(self, *messages: Message) -> None:
        sent = [self._paho.publish(*message) for message in messages]
        wait_until(lambda: all(info.is_published() for info in sent), "acknowledgements")

    def receive(self) -> Message:
        message = self._inbox.get(timeout=TIMEOUT)
        return Message(message.topic, bytes(message.payload), message.qos, message.retain)

    def drop(self) -> None:
        """Ends the connection with no DISCONNECT, as a crash does."""
        connection = self._paho.socket()
        assert isinstance(connection, socket.socket)
        connection.shutdown(socket.SHUT_RDWR)
