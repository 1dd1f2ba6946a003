"""Three clients and three Apache Kafka brokers, on each route in support/kafka_routes.py."""

from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from itertools import islice

import pytest
from confluent_kafka import KafkaError

from support.data import messages
from support.java import JavaError, java_command
from support.kafka import metadata, mock_cluster
from support.kafka_clients import LOGIN, NOW, Confluent, Record
from support.ports import LOOPBACK, free_port
from support.process import run

MODES = {
    "acks-0": {"acks": 0, "enable_idempotence": False},
    "acks-1": {"acks": 1, "enable_idempotence": False},
    "idempotent": {"acks": -1, "enable_idempotence": True},
}
HEADERS = (("trace", b"first"), ("empty", b""), ("trace", b"second"))
# Over four partitions, with timestamps that run backwards.
SENT = [
    Record(n // 26, value, b"key-%d" % n if n % 5 else None, HEADERS, NOW - n)
    for n, value in enumerate(messages(100))
]


def test_every_broker_is_announced_as_its_port(route, topic):
    for port in route.ports:
        brokers = sorted(metadata(port, topic).brokers.items())
        assert [(b.host, b.port) for _, b in brokers] == [(LOOPBACK, p) for p in route.ports]


def test_kafkas_own_tool_lists_only_our_ports(route, topic):
    tool = java_command("org.apache.kafka.tools.ClusterTool", "list-endpoints")
    _, *rows = (
        run(*tool, "--bootstrap-server", f"{LOOPBACK}:{route.ports[0]}").decode().splitlines()
    )
    listed = sorted(row.split()[:3] for row in rows)
    assert listed == [[str(n), LOOPBACK, str(port)] for n, port in enumerate(route.ports)]


@pytest.mark.parametrize("settings", MODES.values(), ids=MODES)
def test_producers_stay_on_the_route(client, settings, route, cluster, topic):
    client.produce(route.ports[0], topic, SENT, **settings)
    assert Confluent().consume(cluster.direct[0], topic, SENT) == SENT
    route.assert_carried(SENT, "to_broker")


def test_only_a_committed_transaction_is_read(client, route, topic):
    aborted = [Record(n, b"aborted") for n in range(4)]
    client.produce(route.ports[0], topic, aborted, abort=True, transactional_id=f"{topic}-a")
    client.produce(route.ports[0], topic, SENT, transactional_id=f"{topic}-b")
    assert client.consume(route.ports[0], topic, SENT) == SENT
    route.assert_carried(SENT, "to_broker")


@pytest.mark.parametrize(
    ("client", "settings"),
    [
        pytest.param("java", {"group_protocol": "classic"}, id="java-classic"),
        pytest.param("java", {"group_protocol": "consumer"}, id="java-consumer"),
        pytest.param("confluent-kafka", {"group_protocol": "classic"}, id="confluent-classic"),
        pytest.param("confluent-kafka", {"group_protocol": "consumer"}, id="confluent-consumer"),
        pytest.param("kafka-python", {}, id="kafka-python-classic"),
    ],
    indirect=["client"],
)
def test_a_group_resumes_where_it_committed(client, settings, route, cluster, topic):
    for sent in SENT, [Record(n, b"later") for n in range(4)]:
        Confluent().produce(cluster.direct[0], topic, sent)
        assert client.consume(route.ports[0], topic, sent, group_id=topic, **settings) == sent
    route.assert_carried(SENT, "to_client")


def test_a_share_group_stays_on_the_route(clients, route, cluster, topic):
    cluster.share_from_the_start(topic)
    Confluent().produce(cluster.direct[0], topic, SENT)
    assert clients["java"].share(route.ports[0], topic, SENT, group=topic) == SENT
    route.assert_carried(SENT, "to_client")


def assert_survives(changes, client, route, cluster, topic):
    """Each record is read once and in order, though some are sent during each change."""
    values = messages(150 * len(changes) + 50)
    sent = [Record(0, b"%d:%s" % (n, value)) for n, value in enumerate(values)]

    def load(rest):
        for n, change in enumerate(changes):
            yield from islice(rest, 50)
            # So that the producer is talking to the leader that is about to go.
            cluster.wait_until_stored(topic, 150 * n + 50)
            changing = pool.submit(change)
            for record in islice(rest, 100):
                yield record
                wait([changing], timeout=0.005)
            changing.result()
        yield from rest

    with ThreadPoolExecutor() as pool:
        received = pool.submit(client.consume, route.ports[0], topic, sent)
        client.produce(route.ports[0], topic, load(iter(sent)), **MODES["idempotent"])
        assert received.result() == sent
    route.assert_carried(sent, "to_client")


def test_nothing_is_lost_when_leaders_change_under_load(client, route, cluster, topic):
    moves = [partial(cluster.move_leader, topic, node) for node in (1, 2, 0)]
    assert_survives(moves, client, route, cluster, topic)


def test_nothing_is_lost_when_the_leader_stops_under_load(clients, route, cluster, topic, stack):
    stack.callback(cluster.restart, 0, topic)
    assert_survives([partial(cluster.stop, 0)], clients["java"], route, cluster, topic)


class TestScram:
    @pytest.fixture
    def listener(self, cluster):
        return cluster.scram

    def test_a_login_passes(self, client, route, topic):
        client.produce(route.ports[0], topic, SENT, **LOGIN)
        assert client.consume(route.ports[0], topic, SENT, **LOGIN) == SENT
        route.assert_carried(SENT, "to_client")

    def test_a_wrong_password_gets_the_brokers_error(self, clients, route, topic):
        login = LOGIN | {"sasl_plain_password": "wrong"}
        with pytest.raises(JavaError, match=r"SaslAuthenticationException.*invalid credentials"):
            clients["java"].consume(route.ports[0], topic, SENT, **login)


def test_a_clients_tls_ends_at_zipwire(clients, routes, certs, cluster, topic):
    java, port = clients["java"], routes.single(cluster.plain, keys=certs.server.tls()).ports[0]
    tls = {
        "security_protocol": "SSL",
        "ssl_truststore_type": "PEM",
        "ssl_truststore_location": certs.ca,
    }
    java.produce(port, topic, SENT, **tls)
    assert java.consume(port, topic, SENT, **tls) == SENT


def test_an_answer_to_acks_0_loses_no_records(routes, stack):
    """Kafka sends no such answers. The mock does, and librdkafka ignores them."""
    mock = stack.enter_context(mock_cluster("ticks"))
    sent = [Record(n // 251, value) for n, value in enumerate(messages(1_000))]
    Confluent().produce(routes.single(mock).ports[0], "ticks", sent, acks=0, batch_num_messages=10)
    assert Confluent().consume(mock.ports[0], "ticks", sent) == sent


def test_a_broker_with_no_port_is_never_revealed(routes, zipwire, cluster, topic):
    hidden, *others = cluster.direct
    ports = [free_port() for _ in others]
    process = zipwire.run(routes.example("large-messages", listen=ports, address=others))

    told = metadata(ports[0], topic)
    assert {broker.port for broker in told.brokers.values()} == set(ports)
    leaders = [(p.leader, p.error) for _, p in sorted(told.topics[topic].partitions.items())]
    nobody = (-1, KafkaError.LEADER_NOT_AVAILABLE)
    assert leaders == [nobody, (1, None), (2, None), nobody]
    line = process.wait_for_log("has no port")
    assert "[[port]]" in line
    assert f"kafka.stands_for = '{LOOPBACK}:{hidden}'" in line


@pytest.mark.parametrize("codec", ["zstd", "lz4", "snappy", "gzip"])
def test_compressed_batches_keep_every_field(client, codec, clients, routes, cluster, topic):
    route = routes.single(cluster.plain, compress=codec)
    client.produce(route.ports[0], topic, SENT, transactional_id=topic)
    size = sum(len(record.value) for record in SENT)
    assert 0 < sum(len(tap.to_broker) for tap in route.taps) < size * 0.6
    for consumer in clients.values():
        assert consumer.consume(cluster.direct[0], topic, SENT) == SENT
