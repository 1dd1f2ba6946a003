"""Profiles of what real clients send."""

import json
import signal

import pytest

from support.kafka import mock_cluster
from support.kafka_clients import KafkaPython, Record
from support.ports import free_port
from support.process import run
from support.smf_broker import SmfBroker
from support.solace_client import Mode, SolaceClient
from support.zipwire import BINARY, port_config

ROWS = [{"id": n, "loan": {"amount": None if n % 10 == 0 else 25 * n}} for n in range(945)]
AMOUNTS = [row["loan"]["amount"] for row in ROWS if row["loan"]["amount"] is not None]


def profile_keys(protocol, folder):
    return f'protocol = "{protocol}"\nprofile = {{ dir = "{folder}", sample = 1.0 }}\n'


def assert_profiled(process, folder):
    """The rows went to the broker and came back."""
    process.signal(signal.SIGTERM)
    assert process.finish() == 0
    for direction in "to_broker", "to_client":
        shown = json.loads(
            run(BINARY, "profile", "show", "--json", "--direction", direction, folder)
        )
        assert (shown["json_payloads"], shown["other_payloads"], shown["unreadable"]) == (945, 0, 0)
        amount = shown["fields"]["loan.amount"]
        assert (amount["count"], amount["nulls"]) == (len(AMOUNTS), len(ROWS) - len(AMOUNTS))
        assert (amount["min"], amount["max"]) == (min(AMOUNTS), max(AMOUNTS))
        assert amount["mean"] == sum(AMOUNTS) / len(AMOUNTS)
        assert amount["distinct"] == pytest.approx(len(AMOUNTS), rel=0.03)


@pytest.mark.parametrize("codec", [None, "gzip", "snappy", "lz4", "zstd"])
def test_rows_from_kafka_python(codec, stack, zipwire, tmp_path):
    cluster, folder = stack.enter_context(mock_cluster("rows")).ports, tmp_path / "profiles"
    ports = [free_port() for _ in cluster]
    keys = profile_keys("kafka", folder) + 'compression = "none"'
    process = zipwire.run(
        "".join(port_config(*ends, keys) for ends in zip(ports, cluster, strict=True))
    )
    client, version = KafkaPython(), (2, 3)
    records = [Record(0, json.dumps(row).encode()) for row in ROWS]
    client.produce(ports[0], "rows", records, compression_type=codec, api_version=version)
    assert client.consume(ports[0], "rows", records, api_version=version) == records
    assert_profiled(process, folder)


def test_bytes_and_strings_from_solace(stack, zipwire, certs, tmp_path):
    broker, folder = stack.enter_context(SmfBroker()), tmp_path / "profiles"
    proxy = zipwire.proxy(broker.port, profile_keys("smf", folder))
    with SolaceClient(proxy.port, Mode(compress=True), certs.ca) as client:
        for row in ROWS:
            text = json.dumps(row)
            client.publish(text if row["id"] % 2 else text.encode())
            client.receive()
    assert_profiled(proxy.process, folder)
