"""Two Apache Kafka brokers whose only client listener is SASL_SSL."""

import json
from contextlib import ExitStack
from pathlib import Path

from .certs import Certs
from .java import Java
from .kafka import BaseCluster
from .ports import LOOPBACK, free_port

SCRAM_MECHANISMS = ("SCRAM-SHA-256", "SCRAM-SHA-512")
MECHANISMS = ("PLAIN", *SCRAM_MECHANISMS)

_BROKER_COUNT = 2


class SecureCluster(BaseCluster):
    """Broker N listens on, and advertises, `ports[N]`. `ca` signs its certificate."""

    user = "alice"
    # SASLprep would change the ligature to "fi", so a client that applies it is rejected.
    password = "sw\N{LATIN SMALL LETTER O WITH DIAERESIS}rd\N{LATIN SMALL LIGATURE FI}sh"

    def __init__(self, stack: ExitStack, java: Java, certs: Certs, directory: Path) -> None:
        self.ports = [free_port() for _ in range(_BROKER_COUNT)]
        super().__init__(stack, java, self.ports)
        self.bootstrap = f"{LOOPBACK}:{self.ports[0]}"
        self.ca = certs.ca
        keystore = directory / "keystore.pem"
        keystore.write_text(certs.server.key.read_text() + certs.server.cert.read_text())
        credentials = [
            f"{mechanism}=[name={self.user},password={self.password}]"
            for mechanism in SCRAM_MECHANISMS
        ]
        configs = [
            self._format_storage(node, directory, self._build_settings(node, keystore), credentials)
            for node in self._nodes
        ]
        admin_settings = {
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": str(self.ca),
            "sasl.mechanism": "PLAIN",
            "sasl.username": self.user,
            "sasl.password": self.password,
        }
        self._start_brokers(configs, admin_settings)

    def get_site_login(self, mechanism: str) -> dict[str, str]:
        """Settings for a client in `kafka_clients` whose connection zipwire encrypts."""
        return {
            "security_protocol": "SASL_PLAINTEXT",
            "sasl_mechanism": mechanism,
            "sasl_plain_username": self.user,
            "sasl_plain_password": self.password,
        }

    def _build_settings(self, node: int, keystore: Path) -> str:
        # A properties file is Latin-1, with the same Unicode escapes as JSON.
        password = json.dumps(self.password)
        package = "org.apache.kafka.common.security"
        plain = f'username="{self.user}" password={password} user_{self.user}={password}'
        modules = dict.fromkeys(SCRAM_MECHANISMS, f"{package}.scram.ScramLoginModule required")
        modules["PLAIN"] = f"{package}.plain.PlainLoginModule required {plain}"
        jaas_settings = "\n".join(
            f"listener.name.sasl_ssl.{mechanism.lower()}.sasl.jaas.config={module};"
            for mechanism, module in modules.items()
        )
        return f"""
            listeners={self._format_listeners(node, SASL_SSL=self.ports)}
            listener.security.protocol.map=CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL
            inter.broker.listener.name=SASL_SSL
            sasl.mechanism.inter.broker.protocol=PLAIN
            sasl.enabled.mechanisms={",".join(MECHANISMS)}
            {jaas_settings}
            ssl.keystore.type=PEM
            ssl.keystore.location={keystore}
            ssl.truststore.type=PEM
            ssl.truststore.location={self.ca}
            offsets.topic.replication.factor={_BROKER_COUNT}
            transaction.state.log.replication.factor={_BROKER_COUNT}
        """
