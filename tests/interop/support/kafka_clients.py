"""Kafka's Java client, confluent-kafka and kafka-python, behind the same two calls.

Settings have kafka-python's names, which are mostly the others' with underscores.
"""

import time
from base64 import b64decode
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import confluent_kafka
import kafka

from .java import Java, JavaError
from .ports import LOOPBACK
from .wait import TIMEOUT, wait_until

CLIENTS = ("java", "confluent-kafka", "kafka-python")
# A broker deletes records whose timestamps are past its retention.
NOW = time.time_ns() // 1_000_000

MECHANISM, USER, PASSWORD = "SCRAM-SHA-256", "alice", "swordfish"
LOGIN = {
    "security_protocol": "SASL_PLAINTEXT",
    "sasl_mechanism": MECHANISM,
    "sasl_plain_username": USER,
    "sasl_plain_password": PASSWORD,
}

# Producers check a message's size before zipwire sees it.
_PRODUCER_LIMIT = 20_000_000
_POLL_MS = 20
_CONSUMER = {
    "auto_offset_reset": "earliest",
    "enable_auto_commit": False,
    "isolation_level": "read_committed",
}


@dataclass(frozen=True)
class Record:
    partition: int
    value: bytes
    key: bytes | None = None
    headers: tuple[tuple[str, bytes], ...] = ()
    timestamp: int = NOW


class Refused(Exception):
    """Its argument is the error code."""


class JavaClient:
    def __init__(self, java: Java) -> None:
        self._java = java

    def produce(
        self, port: int, topic: str, records: Iterable[Record], abort: bool = False, **settings: Any
    ) -> None:
        config = self._config(port, {"max_request_size": _PRODUCER_LIMIT} | settings)
        with self._java.session() as call:
            call("open", config=config)
            if "transactional_id" in settings:
                call("begin")
            for record in records:
                headers = [{"name": name, "value": value} for name, value in record.headers]
                call("send", topic=topic, record=vars(record) | {"headers": headers})
            try:
                call("flush")
            except JavaError as error:
                raise Refused(error.code) from error
            if "transactional_id" in settings:
                call("abort" if abort else "commit")

    def consume(
        self, port: int, topic: str, like: Sequence[Record], **settings: Any
    ) -> list[Record]:
        """Reads as many records as `like` has, from its partitions or else as one of a group."""
        return self._read("consume", port, topic, like, _CONSUMER | settings)

    def share(self, port: int, topic: str, like: Sequence[Record], group: str) -> list[Record]:
        """Reads and acknowledges them as one of a share group."""
        return self._read("share", port, topic, like, {"group_id": group})

    def _read(
        self, method: str, port: int, topic: str, like: Sequence[Record], settings: dict[str, Any]
    ) -> list[Record]:
        config = self._config(port, settings | {"fetch_max_wait_ms": _POLL_MS})
        partitions = _partitions(like)
        got = self._java.call(
            method, config=config, topic=topic, count=len(like), partitions=partitions
        )
        return _by_partition(map(self._record, got))

    @staticmethod
    def _record(got: Any) -> Record:
        key = None if got["key"] is None else b64decode(got["key"])
        headers = tuple((header["name"], b64decode(header["value"])) for header in got["headers"])
        return Record(got["partition"], b64decode(got["value"]), key, headers, got["timestamp"])

    @staticmethod
    def _config(port: int, settings: dict[str, Any]) -> dict[str, Any]:
        config = {key: str(value) for key, value in _dotted(port, settings).items()}
        if user := config.pop("sasl.username", None):
            module = "org.apache.kafka.common.security.scram.ScramLoginModule"
            login = f'username="{user}" password="{config.pop("sasl.password")}"'
            config["sasl.jaas.config"] = f"{module} required {login};"
        return config


class Confluent:
    def produce(
        self, port: int, topic: str, records: Iterable[Record], abort: bool = False, **settings: Any
    ) -> None:
        config = _dotted(port, settings) | {"message.max.bytes": _PRODUCER_LIMIT}
        errors = []
        with confluent_kafka.Producer(config) as producer:
            # Otherwise it may not look for the topic until its next scan, a second later.
            producer.list_topics(topic, TIMEOUT)
            if "transactional_id" in settings:
                producer.init_transactions(TIMEOUT)
                producer.begin_transaction()
            for record in records:
                producer.produce(
                    topic,
                    record.value,
                    record.key,
                    record.partition,
                    headers=list(record.headers),
                    timestamp=record.timestamp,
                    on_delivery=lambda error, _: errors.append(error),
                )
            assert producer.flush(TIMEOUT) == 0
            if "transactional_id" in settings:
                (producer.abort_transaction if abort else producer.commit_transaction)(TIMEOUT)
        if error := next(filter(None, errors), None):
            raise Refused(error.code())

    def consume(
        self, port: int, topic: str, like: Sequence[Record], **settings: Any
    ) -> list[Record]:
        config = {"group.id": "unused", "fetch.wait.max.ms": _POLL_MS}
        config |= _dotted(port, _CONSUMER | settings)
        records: list[Record] = []

        def poll() -> bool:
            batch: list[Any] = consumer.consume(len(like), _POLL_MS / 1000)
            for got in batch:
                assert got.error() is None, got.error()
                headers, (_, timestamp) = tuple(got.headers() or ()), got.timestamp()
                records.append(Record(got.partition(), got.value(), got.key(), headers, timestamp))
            return len(records) >= len(like)

        with closing(confluent_kafka.Consumer(config)) as consumer:
            if "group_id" in settings:
                consumer.subscribe([topic])
            else:
                start = confluent_kafka.OFFSET_BEGINNING
                consumer.assign(
                    [confluent_kafka.TopicPartition(topic, n, start) for n in _partitions(like)]
                )
            wait_until(poll, f"{len(like)} records")
            if "group_id" in settings:
                consumer.commit(asynchronous=False)
        return _by_partition(records)


class KafkaPython:
    def produce(
        self, port: int, topic: str, records: Iterable[Record], abort: bool = False, **settings: Any
    ) -> None:
        producer = kafka.KafkaProducer(
            bootstrap_servers=f"{LOOPBACK}:{port}", max_request_size=_PRODUCER_LIMIT, **settings
        )
        with closing(producer):
            if "transactional_id" in settings:
                producer.init_transactions()
                producer.begin_transaction()
            deliveries = [
                producer.send(topic, r.value, r.key, list(r.headers), r.partition, r.timestamp)
                for r in records
            ]
            try:
                for delivery in deliveries:
                    delivery.get(TIMEOUT)
            except kafka.errors.BrokerResponseError as error:
                raise Refused(error.errno) from error
            if "transactional_id" in settings:
                (producer.abort_transaction if abort else producer.commit_transaction)()

    def consume(
        self, port: int, topic: str, like: Sequence[Record], **settings: Any
    ) -> list[Record]:
        consumer = kafka.KafkaConsumer(
            bootstrap_servers=f"{LOOPBACK}:{port}",
            fetch_max_wait_ms=_POLL_MS,
            **_CONSUMER | settings,
        )
        records: list[Record] = []

        def poll() -> bool:
            # A join that completes between two short polls is forgotten, and begun again.
            for batch in consumer.poll(TIMEOUT * 1000).values():
                records.extend(
                    Record(r.partition, r.value, r.key, tuple(r.headers), r.timestamp)
                    for r in batch
                )
            return len(records) >= len(like)

        with closing(consumer):
            if "group_id" in settings:
                consumer.subscribe([topic])
                # If it learns of the topic only after joining, it joins again, which is slow.
                consumer.partitions_for_topic(topic)
            else:
                consumer.assign([kafka.TopicPartition(topic, n) for n in _partitions(like)])
            wait_until(poll, f"{len(like)} records")
            if "group_id" in settings:
                consumer.commit()
        return _by_partition(records)


Client = JavaClient | Confluent | KafkaPython


def _dotted(port: int, settings: dict[str, Any]) -> dict[str, Any]:
    config = {key.replace("_plain", "").replace("_", "."): value for key, value in settings.items()}
    return config | {"bootstrap.servers": f"{LOOPBACK}:{port}"}


def _partitions(records: Sequence[Record]) -> list[int]:
    return sorted({record.partition for record in records})


def _by_partition(records: Iterable[Record]) -> list[Record]:
    # Stable, so it keeps the order within a partition, which is all that Kafka promises.
    return sorted(records, key=lambda record: record.partition)
