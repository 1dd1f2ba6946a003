"""RabbitMQ and Pika, through examples/tunnel and examples/pair."""

import socket
from contextlib import ExitStack

import pika
import pytest
from pika.exceptions import ProbableAuthenticationError, UnroutableError
from pika.frame import Body, Header, Heartbeat, Method, decode_frame
from pika.spec import Channel, Connection, Exchange

from support.brokers import Brokers
from support.data import broadcasts, messages, ticks
from support.examples import PASSWORD
from support.ports import LOOPBACK, free_port
from support.tunnels import offering, using
from support.wait import TIMEOUT, wait_until
from support.zipwire import Proxy

pytestmark = pytest.mark.filterwarnings("ignore:BlockingConnection is deprecated")


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    """One for all, since RabbitMQ takes seconds to start."""
    with ExitStack() as stack:
        yield Brokers(stack, tmp_path_factory.mktemp("rabbitmq")).rabbitmq(PASSWORD)


def connect(pair, password=PASSWORD):
    login = pika.PlainCredentials("guest", password)
    return pika.BlockingConnection(
        pika.ConnectionParameters(LOOPBACK, pair.port, credentials=login, stack_timeout=TIMEOUT)
    )


def test_confirmed_messages_arrive_identical_and_refusals_are_heard(way, broker):
    pair = way.pair("rabbitmq", broker)
    # The last spans several AMQP frames.
    sent = [*messages(200), ticks(1_000_000)]
    with connect(pair) as connection:
        channel = connection.channel()
        channel.queue_declare("ticks")
        # Each publish now waits for its confirm, and raises without one.
        channel.confirm_delivery()
        for payload in sent:
            channel.basic_publish("", "ticks", payload, mandatory=True)
        with pytest.raises(UnroutableError):
            channel.basic_publish("", "nowhere", b"lost", mandatory=True)
        deliveries = channel.consume("ticks", auto_ack=True, inactivity_timeout=TIMEOUT)
        for payload in sent:
            _method, _properties, body = next(deliveries)
            assert body == payload
    pair.assert_halved(sent)

    with pytest.raises(ProbableAuthenticationError, match="ACCESS_REFUSED"):
        connect(pair, password="wrong")


def test_interleaved_channels_are_counted_and_profiled(way, broker, tmp_path):
    pair = way.pair("rabbitmq", broker, profile=tmp_path / "profiles")
    properties = pika.BasicProperties(headers={"id": 1})

    def frames(channel, body):
        number, queue = channel.channel_number, f"queue-{channel.channel_number}"
        method = Method(number, pika.spec.Basic.Publish(routing_key=queue))
        parts = [Body(number, body[:3]), Body(number, body[3:])]
        return [method, Header(number, len(body), properties), *parts]

    with connect(pair) as connection:
        channels = [connection.channel() for _ in range(3)]
        for channel in channels:
            channel.queue_declare(f"queue-{channel.channel_number}")
        sent = [b'{"n":%d}' % n for n in range(30)]
        for body in sent:
            # Pika would send each message's frames together.
            for turn in zip(*(frames(channel, body) for channel in channels), strict=True):
                for frame in (*turn, Heartbeat()):
                    connection._impl._output_marshaled_frames([frame.marshal()])
        for channel in channels:
            queue = f"queue-{channel.channel_number}"
            deliveries = channel.consume(queue, auto_ack=True, inactivity_timeout=TIMEOUT)
            for body in sent:
                _method, received, data = next(deliveries)
                assert (data, received.headers) == (body, {"id": 1})
    to_broker, to_client = pair.profiles(tmp_path / "profiles")
    # With 120 heartbeats, and the methods that open and close.
    assert 210 < to_broker["messages"] == to_broker["sampled"] + 1 < 240
    for shown in to_broker, to_client:
        assert (shown["json_payloads"], shown["other_payloads"], shown["unreadable"]) == (90, 0, 0)
        assert shown["fields"]["n"]["mean"] == 14.5


def test_a_fanout_crosses_a_tunnel_once(stack, tunnels, broker):
    pair = tunnels.pair("rabbitmq", broker)
    channels = [stack.enter_context(connect(pair)).channel() for _ in range(10)]
    received = [[] for _ in channels]
    for channel, bodies in zip(channels, received, strict=True):
        queue = channel.queue_declare("", exclusive=True).method.queue
        channel.queue_bind(queue, "amq.fanout")
        channel.basic_consume(queue, lambda *got, to=bodies: to.append(got[-1]), auto_ack=True)
    for payload in broadcasts():
        channels[0].basic_publish("amq.fanout", "news", payload)

    def all_have_come():
        for channel in channels:
            channel.connection.process_data_events()
        return all(bodies == broadcasts() for bodies in received)

    wait_until(all_have_come, "every delivery")
    pair.assert_delivered_once(broadcasts())


def test_a_password_stays_out_of_a_shared_history(way, broker):
    pair = way.pair("rabbitmq", broker, history="shared")
    with connect(pair) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        pair.assert_login_is_forgotten(lambda body: channel.basic_publish("", "nowhere", body))


def test_an_old_version_hears_the_broker_and_amqp_1_is_told_apart(way, broker):
    pair = way.pair("rabbitmq", broker)
    with socket.create_connection((LOOPBACK, pair.port), TIMEOUT) as client:
        client.sendall(b"AMQP\0\0\x07\0")
        assert client.recv(8, socket.MSG_WAITALL) == b"AMQP\0\0\x09\x01"
    with socket.create_connection((LOOPBACK, pair.port), TIMEOUT) as client:
        client.sendall(b"AMQP\x03\x01\0\0")
        pair.near.wait_for_log("speaks AMQP 1.0")


@pytest.fixture(params=["port", "pair", "tunnel"])
def proxies(request, zipwire, examples, tunnels, broker):
    """The zipwires between a client and the broker, starting at the client."""
    protocol = 'protocol = "amqp"\n'
    if request.param == "port":
        return [zipwire.proxy(broker, protocol + 'compression = "none"')]
    if request.param == "pair":
        far = examples.end("rabbitmq", "far", broker)
        return [examples.end("rabbitmq", "near", far.port), far]
    port = free_port()
    ends = tunnels.join(using("amqp", port, protocol), offering("amqp", broker, protocol))
    return [Proxy(port, ends.site), Proxy(ends.link.port, ends.hub)]


def assert_orderly_closes(proxies, expected_count):
    for proxy in proxies:
        process = proxy.process
        process.wait_until(
            lambda process=process: process.log.count("reason=") >= expected_count, "every close"
        )
        assert process.log.count("reason=orderly") == expected_count


def test_a_close_by_the_client_is_orderly(proxies):
    for _ in range(10):
        with connect(proxies[0]) as connection:
            connection.channel().basic_publish("", "nowhere", b"last")
    assert_orderly_closes(proxies, 10)


def test_a_close_by_the_broker_is_orderly(proxies):
    # Pika's own connection never sends close-ok.
    with (
        socket.create_connection((LOOPBACK, proxies[0].port), TIMEOUT) as client,
        client.makefile("rb") as reader,
    ):

        def read_method():
            header = reader.read(7)
            return decode_frame(header + reader.read(int.from_bytes(header[3:]) + 1))[1].method

        client.sendall(b"AMQP\0\0\x09\x01")
        for channel, method, expected_before in [
            (0, Connection.StartOk({}, response=f"\0guest\0{PASSWORD}"), Connection.Start),
            (0, Connection.TuneOk(10, 131072), Connection.Tune),
            (0, Connection.Open(), None),
            (1, Channel.Open(), Connection.OpenOk),
            # An unknown exchange type is a connection error.
            (1, Exchange.Declare(exchange="x", type="unknown"), Channel.OpenOk),
            (0, Connection.CloseOk(), Connection.Close),
        ]:
            assert expected_before is None or isinstance(read_method(), expected_before)
            client.sendall(Method(channel, method).marshal())
        assert reader.read() == b""
    assert_orderly_closes(proxies, 1)
