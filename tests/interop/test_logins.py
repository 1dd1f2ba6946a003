"""Real clients log in through a slow tunnel, with their own and their brokers' default timeouts."""

import asyncio

import nats
import pika
import pytest

from support.brokers import Brokers
from support.data import noise
from support.ports import LOOPBACK, free_port
from support.rig import BROKER_PORT, CLIENT_PORT
from support.transfer import assert_receives, send_in_background
from support.tunnels import offering, using
from support.wait import TIMEOUT

pytestmark = pytest.mark.filterwarnings("ignore:BlockingConnection is deprecated")

NATS = 'protocol = "nats"'
AMQP = 'protocol = "amqp"'
LONG_BATCH = 'batch = "5s"'


def connect_to_nats(port):
    return nats.connect(f"nats://{LOOPBACK}:{port}", allow_reconnect=False)


def test_nats_clients_connect_and_publish_beside_an_upload(rig):
    rig.network.limit_rate(128, queue_ms=400)
    with rig.network.hub.activate():
        broker_port = Brokers(rig.stack, rig.directory).nats()
    port = free_port()
    rig.start_hub(ports=offering("main", BROKER_PORT) + offering("nats", broker_port, NATS))
    site_ports = using("main", CLIENT_PORT) + using("nats", port, NATS)
    rig.start_site(rig.build_site_config(ports=site_ports)).wait_for_log("tunnel up")
    # It would take over four minutes, so it outlasts the test.
    upload = noise(4_000_000)
    uploader, sink = rig.open_stream(rig.open_broker_listener())
    rig.stack.enter_context(send_in_background(uploader, upload))
    assert_receives(sink, upload[:30_000])

    async def publish_from_new_clients():
        with rig.network.hub.activate():
            subscriber = await connect_to_nats(broker_port)
        async with subscriber:
            subscription = await subscriber.subscribe("readings")
            await subscriber.flush()
            for payload in b"first", b"second", b"third":
                with rig.network.site.activate():
                    publisher = await connect_to_nats(port)
                async with publisher:
                    await publisher.publish("readings", payload)
                    assert (await subscription.next_msg(TIMEOUT)).data == payload

    asyncio.run(publish_from_new_clients())
    assert_receives(sink, upload[30_000:100_000])


def test_a_nats_login_does_not_wait_for_the_batch(tunnels, brokers):
    port = free_port()
    tunnels.join(using("nats", port, NATS), offering("nats", brokers.nats(), NATS), LONG_BATCH)

    async def log_in():
        client = await connect_to_nats(port)
        assert client.is_connected
        await client.close()

    asyncio.run(log_in())


def test_a_rabbitmq_login_does_not_wait_for_the_batch(tunnels, brokers):
    port, broker_port = free_port(), brokers.rabbitmq("guest")
    tunnels.join(using("amqp", port, AMQP), offering("amqp", broker_port, AMQP), LONG_BATCH)
    # Closing is left to the teardown, because it would wait for a batch in each direction.
    assert pika.BlockingConnection(pika.ConnectionParameters(LOOPBACK, port)).is_open
