"""Fixtures for the Kafka suites, which share their clusters."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack

import pytest

from .certs import Certs
from .java import Java
from .kafka import Cluster, Listener
from .kafka_clients import CLIENTS, Client, Confluent, JavaClient, KafkaPython
from .kafka_routes import Route, Routes
from .kafka_secure import SecureCluster
from .relay import Relay
from .zipwire import Zipwire


@pytest.fixture(scope="session")
def cluster(java: Java, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    with ExitStack() as stack:
        yield Cluster(stack, java, tmp_path_factory.mktemp("kafka"))


@pytest.fixture(scope="module")
def secure_cluster(
    java: Java, certs: Certs, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[SecureCluster]:
    """Module scope releases its JVMs before other suites run."""
    with ExitStack() as stack:
        yield SecureCluster(stack, java, certs, tmp_path_factory.mktemp("kafka-secure"))


@pytest.fixture
def topic(cluster: Cluster) -> Iterator[str]:
    """A test's own topic. The test fails if a client went round zipwire."""
    cluster.strays.clear()
    yield cluster.new_topic()
    assert not cluster.strays, "a client connected to an address that a broker advertises"


@pytest.fixture
def clients(java: Java) -> dict[str, Client]:
    return {"java": JavaClient(java), "confluent-kafka": Confluent(), "kafka-python": KafkaPython()}


@pytest.fixture(params=CLIENTS)
def client(request: pytest.FixtureRequest, clients: dict[str, Client]) -> Client:
    return clients[request.param]


@pytest.fixture
def routes(zipwire: Zipwire, certs: Certs, relay: Callable[[int], Relay]) -> Routes:
    return Routes(zipwire, certs, relay)


@pytest.fixture
def listener(cluster: Cluster) -> Listener:
    return cluster.plain


@pytest.fixture(params=Routes.ALL)
def route(request: pytest.FixtureRequest, routes: Routes, listener: Listener) -> Route:
    start: Callable[[Listener], Route] = getattr(routes, request.param)
    return start(listener)
