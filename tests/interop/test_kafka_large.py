"""Messages over Apache Kafka's size limit, through examples/kafka/large-messages.toml."""

import pytest
from confluent_kafka import KafkaError

from support.data import noise, ticks
from support.kafka_clients import Record, Refused
from support.ports import free_port

JSON = ticks(2_000_000)
# Ticks don't shrink tenfold, but a repeated run does, even in the smallest window.
REPETITIVE = ticks(1_000) * 10_000


@pytest.fixture
def codec():
    return "zstd"


@pytest.fixture
def port(codec, cluster, routes, zipwire):
    ports = [free_port() for _ in cluster.direct]
    config = routes.example("large-messages", listen=ports, address=cluster.direct)
    zipwire.run(config.replace('"zstd"', f'"{codec}"'))
    return ports[0]


def assert_too_large(client, port, topic, value, **settings):
    with pytest.raises(Refused) as refusal:
        client.produce(port, topic, [Record(0, value)], **settings)
    assert refusal.value.args == (KafkaError.MSG_SIZE_TOO_LARGE,)
    return refusal.value


def test_2_mb_is_refused_directly(client, cluster, topic):
    assert_too_large(client, cluster.direct[0], topic, JSON)


@pytest.mark.parametrize("codec", ["zstd", "lz4", "snappy", "gzip"])
def test_2_and_10_mb_are_accepted_and_read_back_directly(clients, port, cluster, topic):
    sent = [Record(0, JSON), Record(1, REPETITIVE)]
    for producer in clients.values():
        producer.produce(port, topic, sent)
    stored = [record for record in sent for _ in clients]
    for consumer in clients.values():
        assert consumer.consume(cluster.direct[0], topic, stored) == stored


def test_one_that_does_not_shrink_gets_the_brokers_error(client, port, topic):
    assert_too_large(client, port, topic, noise(2_000_000))


@pytest.mark.parametrize("setting", ["max.request.size", "buffer.memory"])
def test_java_has_two_limits_of_its_own(setting, clients, port, topic):
    limit = {setting.replace(".", "_"): 1_500_000}
    assert setting in str(assert_too_large(clients["java"], port, topic, JSON, **limit).__cause__)
