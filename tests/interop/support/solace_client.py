"""Solace's own Python client, through its public API."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from solace.messaging.messaging_service import MessagingService
from solace.messaging.resources.topic import Topic
from solace.messaging.resources.topic_subscription import TopicSubscription

from .ports import LOOPBACK
from .smf_broker import PASSWORD
from .wait import TIMEOUT

_TOPIC = "interop/echo"


@dataclass(frozen=True)
class Mode:
    """What a client asks of its connection."""

    tls: bool = False
    compress: bool = False
    downgrade: bool = False
    tls_12: bool = False


class SolaceClient:
    """Logs in, and subscribes to the topic that it publishes on."""

    def __init__(
        self, port: int, mode: Mode, ca: Path, password: str = PASSWORD, keepalive_ms: int = 3000
    ) -> None:
        properties: dict[str, object] = {
            "transport.host": f"{'tcps' if mode.tls else 'tcp'}://{LOOPBACK}:{port}",
            "transport.compression-level": 1 if mode.compress else 0,
            "transport.keep-alive-interval": keepalive_ms,
            # A second try would hide a dropped connection.
            "transport.connection-retries": 0,
            "transport.reconnection-attempts": 0,
            "service.vpn-name": "default",
            "authentication.scheme.basic.username": "trader",
            "authentication.scheme.basic.password": password,
        }
        if mode.tls:
            properties["tls.trust-store-path"] = str(ca.parent)
        if mode.tls_12:
            properties["tls.maximum-protocol"] = "TLSv1.2"
        if mode.downgrade:
            properties["tls.protocol-downgrade-to"] = "PLAIN_TEXT"
        named = {f"solace.messaging.{key}": value for key, value in properties.items()}
        self._service = MessagingService.builder().from_properties(named).build()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._service.connect()
            stack.callback(self._service.disconnect)
            self._publisher = self._service.create_direct_message_publisher_builder().build()
            self._publisher.start()
            # An echo can arrive before the publisher has counted its message as sent.
            stack.callback(self._publisher.terminate, TIMEOUT * 1000)
            self._receiver = (
                self._service.create_direct_message_receiver_builder()
                .with_subscriptions([TopicSubscription.of(_TOPIC)])
                .build()
            )
            self._receiver.start()
            stack.callback(self._receiver.terminate, 0)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def connected(self) -> bool:
        return bool(self._service.is_connected)

    def publish(self, payload: bytes | str) -> None:
        message = payload if isinstance(payload, str) else bytearray(payload)
        self._publisher.publish(message, Topic.of(_TOPIC))

    def receive(self) -> bytes:
        message = self._receiver.receive_message(TIMEOUT * 1000)
        assert message is not None, "no message came back"
        return bytes(message.get_payload_as_bytes())

    def echoes(self, payload: bytes) -> bool:
        """Whether a message comes back intact. A bool spares pytest a diff of megabytes."""
        self.publish(payload)
        return self.receive() == payload
