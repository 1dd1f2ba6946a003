"""What only a tunnel does, with real brokers, proxies and HAProxy."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from signal import SIGTERM
from threading import Event

import nats
import pytest
from paho.mqtt.client import MQTTv5, MQTTv311
from redis import Redis

from support.data import broadcasts, messages
from support.mqtt_client import Message, MqttClient
from support.ports import LOOPBACK, free_port, is_listening
from support.process import Process
from support.tunnels import offering, using
from support.wait import TIMEOUT, wait_until
from support.zipwire import admin_config

MQTT = 'protocol = "mqtt"\n'
SUBSCRIBERS = 10
MAX_CONNECTIONS = 10_000


class TestCopies:
    @pytest.mark.parametrize("qos", [0, 1, 2])
    @pytest.mark.parametrize("version", [MQTTv311, MQTTv5], ids=["3.1.1", "5"])
    def test_mosquitto(self, stack, tunnels, brokers, version, qos):
        pair = tunnels.pair("mqtt", brokers.mosquitto())
        clients = [stack.enter_context(MqttClient(pair.port, version)) for _ in range(SUBSCRIBERS)]
        for client in clients:
            client.subscribe("news")
        sent = [Message("news", payload, qos) for payload in broadcasts()]
        clients[0].publish(*sent)
        for client in clients:
            assert [client.receive() for _ in sent] == sent
        pair.assert_delivered_once(broadcasts())

    def test_nats(self, tunnels, brokers):
        pair = tunnels.pair("nats", brokers.nats())

        async def exchange():
            url = f"nats://{LOOPBACK}:{pair.port}"
            clients = [await nats.connect(url, allow_reconnect=False) for _ in range(SUBSCRIBERS)]
            subscriptions = []
            for n, client in enumerate(clients):
                # So that each has a subscription id of its own.
                for _ in range(n):
                    await client.subscribe("other")
                subscriptions.append(await client.subscribe("news"))
                # The first PING may overtake the SUB.
                for _ in range(2):
                    await client.flush(TIMEOUT)
            for payload in broadcasts():
                await clients[0].publish("news", payload)
            for client, subscription in zip(clients, subscriptions, strict=True):
                for payload in broadcasts():
                    assert (await subscription.next_msg(TIMEOUT)).data == payload
                await client.close()

        asyncio.run(exchange())
        pair.assert_delivered_once(broadcasts())

    @pytest.mark.parametrize("version", [2, 3], ids=["RESP2", "RESP3"])
    def test_redis(self, stack, tunnels, brokers, version):
        pair = tunnels.pair("redis", brokers.redis())
        client = stack.enter_context(Redis(LOOPBACK, pair.port, retry=None, protocol=version))
        subscribers = [stack.enter_context(client.pubsub()) for _ in range(SUBSCRIBERS)]
        for n, subscriber in enumerate(subscribers):
            (subscriber.psubscribe if n % 2 else subscriber.subscribe)("news")
            assert subscriber.get_message(timeout=TIMEOUT)["type"].endswith("subscribe")
        for payload in broadcasts():
            assert client.publish("news", payload) == SUBSCRIBERS
        for subscriber in subscribers:
            for payload in broadcasts():
                assert subscriber.get_message(timeout=TIMEOUT)["data"] == payload
        pair.assert_delivered_once(broadcasts())


def assert_carries_mqtt(port):
    sent = [Message("ticks", payload) for payload in messages(20)]
    with MqttClient(port, MQTTv5) as client:
        client.subscribe("ticks")
        client.publish(*sent)
        assert [client.receive() for _ in sent] == sent


def test_a_broker_on_the_dialling_side(tunnels, brokers):
    port = free_port()
    at_hub = using("mqtt", port, MQTT + 'broker.peer = "zipwire client"')
    tunnels.join(offering("mqtt", brokers.mosquitto(), MQTT), at_hub)
    assert_carries_mqtt(port)


@pytest.mark.parametrize("scheme", ["http", "socks5"])
class TestVia:
    @pytest.fixture
    def via(self, stack, tmp_path, scheme):
        """Starts a proxy, and gives the `via` line for a password."""
        port, config = free_port(), tmp_path / "tinyproxy.conf"
        config.write_text(f"Listen {LOOPBACK}\nPort {port}\nBasicAuth plant open.sesame\n")
        commands = {
            "http": ["tinyproxy", "-d", "-c", config],
            "socks5": f"microsocks -i {LOOPBACK} -p {port} -u plant -P open.sesame".split(),
        }
        proxy = stack.enter_context(Process(*commands[scheme]))
        proxy.wait_until(lambda: is_listening(port), "the proxy to listen")
        return lambda password: f'via = "{scheme}://plant:{password}@{LOOPBACK}:{port}"'

    def test_a_tunnel_is_dialled_and_resumed(self, zipwire, tunnels, relay, brokers, via):
        hub, port = free_port(), free_port()
        zipwire.run(tunnels.listening(hub) + offering("mqtt", brokers.mosquitto(), MQTT))
        link = relay(hub)
        dialling = tunnels.dialling(link.port, via("open%2Esesame"))
        site = zipwire.run(dialling + using("mqtt", port, MQTT))
        with MqttClient(port, MQTTv5) as client:
            link.kill()
            client.subscribe("resumed")
        assert_carries_mqtt(port)
        assert "sesame" not in site.log

    def test_a_broker_that_speaks_first_is_heard(self, zipwire, brokers, via):
        proxy = zipwire.proxy(brokers.nats(), 'compression = "none"', via("open.sesame"))
        with socket.create_connection((LOOPBACK, proxy.port), TIMEOUT) as client:
            assert client.recv(5, socket.MSG_WAITALL) == b"INFO "

    def test_a_wrong_password_is_named_and_not_shown(self, zipwire, tunnels, via):
        site = zipwire.run(tunnels.dialling(free_port(), via("barley")) + using("a", free_port()))
        assert "password" in site.wait_for_log("the proxy .* did not connect").lower()
        assert "barley" not in site.log


def test_restarting_each_replica_refuses_no_client(stack, zipwire, tunnels, echo_broker, tmp_path):
    front, port = free_port(), free_port()
    addresses = {name: (free_port(), free_port()) for name in ("one", "two")}

    def start(name):
        tunnel, admin = addresses[name]
        service = offering("echo", echo_broker.port)
        return zipwire.run(admin_config(admin) + tunnels.listening(tunnel) + service)

    replicas = {name: start(name) for name in addresses}
    config, _ = (
        (Path(__file__).parents[2] / "deploy/haproxy-hubs.cfg").read_text().split("server one")
    )
    (tmp_path / "haproxy.cfg").write_text(
        config.replace("0.0.0.0:7443", f"{LOOPBACK}:{front}")
        + "".join(f"server {n} {LOOPBACK}:{t} port {a}\n" for n, (t, a) in addresses.items())
    )
    haproxy = stack.enter_context(Process("haproxy", "-db", "-f", tmp_path / "haproxy.cfg"))
    haproxy.wait_until(lambda: is_listening(front), "HAProxy to listen")
    link = tunnels.relay(front)
    site = zipwire.run(tunnels.dialling(link.port) + using("echo", port))
    done = Event()

    def echo(client):
        client.sendall(b"hello")
        assert client.recv(5, socket.MSG_WAITALL) == b"hello"

    def keep_visiting():
        for _ in range(MAX_CONNECTIONS):
            with socket.create_connection((LOOPBACK, port), TIMEOUT) as client:
                echo(client)
            if done.wait(0.005):
                return
        raise AssertionError("the traffic ran out before the restarts did")

    def busy():
        return [name for name, it in replicas.items() if it.log.count("reason=orderly") >= 20]

    pool = stack.enter_context(ThreadPoolExecutor())
    stack.callback(done.set)
    traffic = [pool.submit(keep_visiting) for _ in range(3)]
    for _ in range(3):
        wait_until(busy, "traffic")
        (name,) = busy()
        with socket.create_connection((LOOPBACK, port), TIMEOUT) as lingering:
            echo(lingering)
            # It must be resumed at the replica that has it.
            link.kill()
            echo(lingering)
            seen = len(haproxy.log)
            replicas[name].signal(SIGTERM)
            wait_until(lambda n=name, at=seen: f"{n} is DOWN" in haproxy.log[at:], "the check")
            echo(lingering)
        assert replicas[name].finish() == 0
        replicas[name] = start(name)
        wait_until(lambda n=name, at=seen: f"{n} is UP" in haproxy.log[at:], "the check")
    done.set()
    for load in traffic:
        load.result()
    assert site.log.count("tunnel up") == 4
