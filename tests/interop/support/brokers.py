"""Real brokers, as Debian installs them."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from .ports import LOOPBACK, free_port, is_listening
from .process import Process

# The script on PATH switches to the system's own user and data.
_RABBITMQ = "/usr/lib/rabbitmq/bin/rabbitmq-server"

# Mosquitto drops what is queued for a subscriber past 1,000 messages.
_UNLIMITED = "max_queued_messages 0\n"


class Brokers:
    """Each method starts a broker that lasts as long as `stack`, and returns its loopback port."""

    def __init__(self, stack: ExitStack, folder: Path) -> None:
        self._stack = stack
        self._folder = folder

    def mosquitto(self, settings: str = "") -> int:
        port = free_port()
        config = self._folder / "mosquitto.conf"
        config.write_text(
            f"listener {port} {LOOPBACK}\nallow_anonymous true\n{_UNLIMITED}{settings}"
        )
        return self._start(port, "mosquitto", "-c", config)

    def nats(self, settings: str = "") -> int:
        port = free_port()
        config = self._folder / f"nats-{port}.conf"
        config.write_text(f"listen: {LOOPBACK}:{port}\n{settings}")
        return self._start(port, "nats-server", "-c", config)

    def redis(self, *options: str) -> int:
        port = free_port()
        options += ("--bind", LOOPBACK, "--port", str(port), "--save", "")
        options += ("--dir", str(self._folder), "--dbfilename", f"{port}.rdb")
        return self._start(port, "redis-server", *options)

    def rabbitmq(self, password: str) -> int:
        port, epmd = free_port(), free_port()
        # Left to itself, Erlang starts an epmd on every interface, which outlives it.
        self._start(epmd, "epmd", "-address", LOOPBACK, "-port", str(epmd))
        config = self._folder / "rabbitmq.conf"
        config.write_text(f"listeners.tcp.1 = {LOOPBACK}:{port}\ndefault_pass = {password}\n")
        env = {
            "PATH": os.environ["PATH"],
            "LANG": "C.UTF-8",
            "HOME": str(self._folder),  # for a cookie of its own
            "ERL_EPMD_PORT": str(epmd),
            # Unlike RabbitMQ's settings, these also reach the short-lived nodes that it starts.
            "ERL_FLAGS": "+S 1 -start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
            "RABBITMQ_NODENAME": "interop@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONFIG_FILE": str(config),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(self._folder / "advanced.config"),
            "RABBITMQ_CONF_ENV_FILE": str(self._folder / "rabbitmq-env.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self._folder / "enabled_plugins"),
            "RABBITMQ_MNESIA_BASE": str(self._folder / "data"),
            "RABBITMQ_LOG_BASE": str(self._folder / "log"),
            "ERL_CRASH_DUMP": str(self._folder / "crash.dump"),
        }
        return self._start(port, _RABBITMQ, env=env)

    def _start(self, port: int, *command: str | Path, env: Mapping[str, str] | None = None) -> int:
        process = self._stack.enter_context(Process(*command, env=env))
        process.wait_until(lambda: is_listening(port), f"a listener on port {port}")
        return port
