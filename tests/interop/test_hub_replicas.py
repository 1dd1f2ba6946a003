"""HAProxy with deploy/haproxy-hubs.cfg, in front of four hubs with the same certificates."""

import pytest

from support.network import HUB_ADDRESS
from support.ports import is_listening
from support.process import Process
from support.rig import BROKER_PORT, CLIENT_PORT, TUNNEL_PORT
from support.transfer import assert_echoes
from support.tunnels import offering, using
from support.zipwire import ROOT, admin_config

pytestmark = pytest.mark.background

REPLICA_ADDRESSES = [f"10.55.2.{host}" for host in range(11, 15)]
ADMIN_PORT = 9553
BREAK_COUNT = 12


def start_replicas(rig):
    """Starts the hubs, their broker and HAProxy, and returns the hubs."""
    rig.start_echo_broker()
    config, _ = (ROOT / "deploy/haproxy-hubs.cfg").read_text().split("server one")
    config = config.replace("0.0.0.0:", f"{HUB_ADDRESS}:")
    replicas = []
    for index, address in enumerate(REPLICA_ADDRESSES):
        rig.network.add_hub_address(address)
        tables = offering("main", BROKER_PORT) + admin_config(ADMIN_PORT, address)
        replicas.append(rig.start_hub(ports=tables, listen=f"{address}:{TUNNEL_PORT}"))
        config += f"server replica-{index} {address}:{TUNNEL_PORT} port {ADMIN_PORT}\n"
    path = rig.directory / "haproxy.cfg"
    path.write_text(config)
    with rig.network.hub.activate():
        haproxy = rig.stack.enter_context(Process("haproxy", "-db", "-f", path))
        haproxy.wait_until(lambda: is_listening(TUNNEL_PORT, HUB_ADDRESS), "HAProxy to listen")
    return replicas


def test_a_site_resumes_from_a_new_address_after_each_break(rig):
    replicas = start_replicas(rig)
    site = rig.start_site(rig.build_site_config())
    clients = [rig.connect_client() for _ in range(3)]
    for client in clients:
        assert_echoes(client)
    initial_syn_count = rig.network.count_syns()
    for index in range(BREAK_COUNT):
        rig.network.set_site_address(f"10.55.1.{100 + index}")
        rig.network.reset_flows()
        for client in clients:
            assert_echoes(client, b"after break %d" % index)
    site.wait_until(lambda: site.log.count("tunnel resumed") >= BREAK_COUNT, "each resumption")
    assert site.log.count("tunnel up") == 1
    for end in site, *replicas:
        assert "reason=" not in end.log
    # Redialling until the right replica answers would take four connections for each break, and
    # would not scale to more replicas.
    assert rig.network.count_syns() - initial_syn_count < 2 * BREAK_COUNT


def test_the_sites_of_a_killed_replica_get_new_tunnels(rig):
    replicas = start_replicas(rig)
    sites = []
    for index in range(6):
        port = CLIENT_PORT + 100 + index
        tunnel_counts = [replica.log.count("tunnel up") for replica in replicas]
        site = rig.start_site(rig.build_site_config(ports=using("main", port)))
        client = rig.connect_client(port)
        assert_echoes(client)

        def find_owners(counts=tunnel_counts):
            pairs = zip(replicas, counts, strict=True)
            return [replica for replica, count in pairs if replica.log.count("tunnel up") > count]

        site.wait_until(find_owners, "a replica to log the tunnel")
        sites.append((site, port, client, find_owners()[0]))

    killed_replica = sites[0][-1]
    killed_replica.kill()
    for site, port, client, replica in sites:
        if replica is killed_replica:
            site.wait_until(lambda site=site: site.log.count("tunnel up") == 2, "a new tunnel")
            with pytest.raises(ConnectionResetError):
                client.recv(1)
        else:
            assert_echoes(client)
            assert site.log.count("tunnel up") == 1
        assert_echoes(rig.connect_client(port))
