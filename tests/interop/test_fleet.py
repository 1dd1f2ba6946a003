"""Running a site from the hub alone, with Mosquitto and Paho."""

import json
import os
import re
import sqlite3
from contextlib import closing
from itertools import count
from pathlib import Path
from threading import Event, Thread

import pytest
from paho.mqtt.client import Client, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion

from support.data import messages, noise
from support.fleet import Fleet
from support.mqtt_client import Message, MqttClient
from support.ports import LOOPBACK, free_port, is_listening
from support.process import Process, run
from support.wait import wait_until
from support.zipwire import BINARY

LOGIN = ("device", "correct horse")


def start_mosquitto(stack, port, settings):
    config = Path(f"mosquitto-{port}.conf")
    # As root it would otherwise switch to a user that can't read the test's files.
    user = "user root\n" if os.geteuid() == 0 else ""
    config.write_text(f"{user}max_queued_messages 0\nlistener {port} {LOOPBACK}\n{settings}")
    process = stack.enter_context(Process("mosquitto", "-c", config))
    process.wait_until(lambda: is_listening(port), "Mosquitto to listen")


class Plant:
    """TLS-only devices, through a managed site, to a TLS-only Mosquitto that needs a password."""

    def __init__(self, stack, certs):
        self.stack, self.ca, self.broker_port = stack, certs.ca, free_port()
        run("mosquitto_passwd", "-b", "-c", "passwords", *LOGIN)
        tls = f"certfile {certs.server.cert}\nkeyfile {certs.server.key}\n"
        start_mosquitto(stack, self.broker_port, f"{tls}password_file passwords\n")
        service = f"mqtt=mqtts://localhost:{self.broker_port}"
        self.fleet = Fleet(stack, service, "--broker-ca", certs.ca)
        self.port = self.fleet.start_site("--tls", LOOPBACK)["mqtt"]
        self.delivery_count = self.disconnect_count = 0

    def connect_device(self):
        client = MqttClient(self.port, MQTTv5).set_login(*LOGIN).set_tls(Path("plant-ca.pem"))
        return self.stack.enter_context(client)

    def connect_at_hub(self):
        client = MqttClient(self.broker_port, MQTTv5).set_login(*LOGIN).set_tls(self.ca)
        return self.stack.enter_context(client)

    def start_traffic(self):
        """A device that publishes all the time, hears itself, and reconnects as real ones do."""
        device, stop = Client(CallbackAPIVersion.VERSION2), Event()
        device.username_pw_set(*LOGIN)
        device.tls_set("plant-ca.pem")
        device.reconnect_delay_set(1, 1)
        device.on_connect = lambda *_: device.subscribe("readings")
        device.on_message = lambda *_: setattr(self, "delivery_count", self.delivery_count + 1)
        device.on_disconnect = lambda *_: setattr(
            self, "disconnect_count", self.disconnect_count + 1
        )
        device.connect(LOOPBACK, self.port)
        device.loop_start()

        def publish_readings():
            for index in count():
                reading = {"seq": index, "level": index % 7, "unit": "kPa", "state": "running"}
                device.publish("readings", json.dumps(reading))
                if stop.wait(0.005):
                    return

        Thread(target=publish_readings, daemon=True).start()
        self.stack.callback(device.loop_stop)
        self.stack.callback(stop.set)
        self.wait_for_traffic()

    def wait_for_traffic(self):
        expected = self.delivery_count + 20
        wait_until(lambda: self.delivery_count >= expected, "deliveries")

    def read_site_settings(self):
        with closing(sqlite3.connect("plant.state/state.db")) as database:
            rows = database.execute("SELECT settings FROM hub_settings").fetchall()
        return json.loads(rows[0][0])["managed"] if rows else {}


@pytest.fixture
def plant(stack, certs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Plant(stack, certs)


@pytest.fixture(params=["hub stays", "hub is killed"])
def interrupt(request, plant):
    """Called in the middle of a change. Traffic must flow after it, with no site touched."""
    site_file = Path("plant.toml").read_bytes()
    plant.start_traffic()
    is_killed = request.param == "hub is killed"
    yield plant.fleet.start_hub if is_killed else lambda: None
    plant.wait_for_traffic()
    assert Path("plant.toml").read_bytes() == site_file
    assert len(re.findall(r"\bready\b", plant.fleet.site.log)) == 1
    assert is_killed or "quota" in request.node.name or plant.disconnect_count == 0


def test_tls_devices_reach_a_tls_broker_with_a_password(plant):
    device, collector = plant.connect_device(), plant.connect_at_hub()
    collector.subscribe("readings")
    sent = [Message("readings", payload, 1) for payload in messages(20)]
    device.publish(*sent)
    assert [collector.receive() for _ in sent] == sent
    run(BINARY, "check", "--connect", "-c", "plant.toml")


def test_a_service_is_added_and_removed(plant, interrupt, brokers):
    run(BINARY, "service", "add", f"cache=redis://{LOOPBACK}:{brokers.redis()}")
    interrupt()
    port = plant.fleet.site.wait_for_log('listening.*port="cache"').rsplit(":", 1)[1].strip()
    client = ("redis-cli", "--tls", "--cacert", "plant-ca.pem", "-h", LOOPBACK, "-p", port)
    assert run(*client, "ping") == b"PONG\n"
    run(BINARY, "service", "remove", "cache")
    interrupt()
    wait_until(lambda: not is_listening(int(port)), "the port to close")


def test_batch_is_changed(plant, interrupt):
    applied_count = plant.fleet.site.log.count("applied the hub's settings")
    plant.fleet.set_tunnel_key("batch", "400ms")
    interrupt()
    wait_until(lambda: plant.read_site_settings().get("batch_us") == 400_000, "the new batch")
    wait_until(
        lambda: plant.fleet.site.log.count("applied the hub's settings") > applied_count, "a reload"
    )


def test_a_model_is_captured_trained_and_deployed(plant, interrupt):
    fleet = plant.fleet
    capture = fleet.start_command("capture", "mqtt", "-o", "partial", "--count", "100")
    capture.wait_for_log("Waiting for")
    plant.wait_for_traffic()
    interrupt()
    capture.finish()
    assert json.loads(Path("partial").read_text().splitlines()[-1])["unit"] == "kPa"

    run(BINARY, "capture", "mqtt", "-o", "sample", "--count", "600")
    assert LOGIN[1] not in Path("sample").read_text()
    run(BINARY, "train", "sample", "-o", "model.dict", "--deploy", "--yes")
    interrupt()
    wait_until(lambda: "trained" in (fleet.get_site()["terms"] or ""), "the new model")
    assert fleet.site.log.count("received the hub's dictionary") == 1


def test_a_quota_is_exceeded_and_raised(plant, interrupt):
    fleet, quota = plant.fleet, 1_000_000
    fleet.set_tunnel_key("quota", "1MB")
    fleet.hub.wait_for_log("reloaded")
    publisher = plant.connect_at_hub()
    for size in range(50_000, 50_030):
        publisher.publish(Message("readings", noise(size)))
    fleet.site.wait_for_log("reason=quota")
    assert abs(fleet.get_site()["wire_bytes"] - quota) < 200_000
    interrupt()
    wait_until(lambda: fleet.get_site()["state"] == "over_quota", "the state")
    stopped_count, refusal_count = plant.delivery_count, fleet.site.log.count("reason=quota")
    wait_until(lambda: fleet.site.log.count("reason=quota") > refusal_count, "a refusal")
    assert plant.delivery_count == stopped_count
    fleet.set_tunnel_key("quota", "1GB")
    interrupt()


def test_a_local_bridge_keeps_messages_through_an_outage(stack, brokers, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    central, local = brokers.mosquitto(), free_port()
    fleet = Fleet(stack, f"mqtt={LOOPBACK}:{central}")
    site_port = fleet.start_site()["mqtt"]
    manual = (Path(__file__).parents[2] / "docs/fleet.md").read_text()
    recipe = re.search(r"```\n(# mosquitto\.conf.*?)```", manual, re.DOTALL)[1]
    recipe = recipe.replace(":11883", f":{site_port}").replace("/var/lib/mosquitto", str(tmp_path))
    start_mosquitto(stack, local, "allow_anonymous true\n" + recipe)
    device, collector = (stack.enter_context(MqttClient(port, MQTTv5)) for port in (local, central))
    collector.subscribe("readings/#")
    first, *sent = [Message("readings/pump", payload, 1) for payload in messages(200, 50)]
    device.publish(first._replace(retain=True))
    assert collector.receive().payload == first.payload

    fleet.hub.kill()
    device.publish(*sent)
    fleet.start_hub()
    # With QoS 1, a message that was not acknowledged may come twice.
    received = []
    while received[-1:] != sent[-1:]:
        received.append(collector.receive())
    assert list(dict.fromkeys(received[-len(sent) :])) == list(dict.fromkeys(sent))
