"""Fixtures for every suite. Whatever a fixture starts ends with its test, or with the session."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

from support.brokers import Brokers
from support.certs import Certs
from support.examples import Examples
from support.java import Java
from support.relay import Relay
from support.server import Server, echo
from support.tunnels import Tunnels
from support.zipwire import Zipwire

pytest_plugins = [
    "support.browser",
    "support.kafka_fixtures",
    "support.outage",
    "support.rig_fixtures",
]


@pytest.fixture
def stack() -> Iterator[ExitStack]:
    """Ends what a test entered into it, last first."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def zipwire(stack: ExitStack, tmp_path: Path) -> Zipwire:
    return Zipwire(stack, tmp_path)


@pytest.fixture(scope="session")
def certs(tmp_path_factory: pytest.TempPathFactory) -> Certs:
    return Certs.make(tmp_path_factory.mktemp("certs"))


@pytest.fixture(scope="session")
def java() -> Iterator[Java]:
    with Java() as java:
        yield java


@pytest.fixture
def examples(stack: ExitStack, zipwire: Zipwire, certs: Certs) -> Examples:
    return Examples(stack, zipwire, certs)


@pytest.fixture
def tunnels(zipwire: Zipwire, certs: Certs, relay: Callable[[int], Relay]) -> Tunnels:
    return Tunnels(zipwire, certs, relay)


@pytest.fixture(params=["pair", "tunnel"])
def way(request: pytest.FixtureRequest, examples: Examples, tunnels: Tunnels) -> Examples | Tunnels:
    """Each way to join two zipwires."""
    return examples if request.param == "pair" else tunnels


@pytest.fixture
def brokers(stack: ExitStack, tmp_path: Path) -> Brokers:
    return Brokers(stack, tmp_path)


@pytest.fixture
def echo_broker(stack: ExitStack) -> Server:
    return stack.enter_context(Server(echo))


@pytest.fixture
def relay(stack: ExitStack) -> Callable[[int], Relay]:
    """Puts a recording relay in front of a port."""
    return lambda port: stack.enter_context(Relay(port))
