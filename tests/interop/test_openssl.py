"""`openssl s_client` as a generic TLS client, and keys and certificates that openssl made."""

import ssl

import pytest

from support.certs import Identity
from support.data import deflate, inflate, ticks
from support.ports import LOOPBACK, free_port
from support.process import Process, run
from support.server import Server, echo
from support.zipwire import port_config, tls

versions = pytest.mark.parametrize("version", ["-tls1_2", "-tls1_3"])

# The PEM label of each key format, and the command that writes it.
KEYS = {
    "pkcs8-rsa": ("PRIVATE KEY", "genpkey -algorithm RSA"),
    "pkcs8-p256": ("PRIVATE KEY", "genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256"),
    "pkcs8-ed25519": ("PRIVATE KEY", "genpkey -algorithm ED25519"),
    "pkcs1": ("RSA PRIVATE KEY", "genrsa -traditional"),
    "sec1-p256": ("EC PRIVATE KEY", "ecparam -genkey -name prime256v1"),
    "sec1-p384": ("EC PRIVATE KEY", "ecparam -genkey -name secp384r1"),
}


def openssl(words, *arguments):
    run("openssl", *words.split(), *arguments)


def presenting(identity):
    return "-cert", identity.cert, "-key", identity.key


def assert_echoes(client, payload=b"hello\n"):
    client.send(deflate(payload))
    client.wait_until(lambda: inflate(client.output) == payload, "the echo")
    assert client.finish() == 0


def assert_refused(client):
    client.wait_for_log("alert")
    assert client.finish() != 0
    assert client.output == b""


@pytest.fixture
def s_client(stack):
    def connect(port, ca, *options):
        # Without -nocommands, a read that starts with Q or R is a command.
        words = "openssl s_client -quiet -no_ign_eof -nocommands -verify_return_error"
        address = "-connect", f"{LOOPBACK}:{port}"
        return stack.enter_context(Process(*words.split(), *address, "-CAfile", ca, *options))

    return connect


@pytest.fixture
def self_signed(tmp_path):
    """Makes what a plain `openssl req -x509` does: marked as a CA, and with no alternative name."""

    def make(name, key_command="genpkey -algorithm RSA"):
        made = Identity(tmp_path / f"{name}.pem", tmp_path / f"{name}.key")
        openssl(key_command, "-out", made.key)
        openssl("req -x509 -subj /CN=localhost", "-key", made.key, "-out", made.cert)
        return made

    return make


@versions
def test_deflate_from_the_first_byte(zipwire, echo_broker, certs, relay, s_client, version):
    payload = ticks(500_000)
    link = relay(zipwire.proxy(echo_broker.port, certs.server.tls()).port)
    assert_echoes(s_client(link.port, certs.ca, version, "-verify_ip", LOOPBACK), payload)
    assert len(link.to_client) < len(payload) / 2


@versions
def test_a_broker_that_speaks_first(zipwire, stack, certs, s_client, version):
    def greet(connection):
        connection.sendall(b"welcome\n")
        echo(connection)

    broker = stack.enter_context(Server(greet))
    client = s_client(zipwire.proxy(broker.port, certs.server.tls()).port, certs.ca, version)
    client.wait_until(lambda: inflate(client.output) == b"welcome\n", "the greeting")
    client.send(deflate(b"thanks\n"))
    client.wait_until(lambda: inflate(client.output) == b"welcome\nthanks\n", "the echo")


@versions
def test_client_certificates(zipwire, echo_broker, certs, self_signed, s_client, version):
    port = zipwire.proxy(echo_broker.port, certs.server.tls(client_ca=certs.ca)).port
    assert_refused(s_client(port, certs.ca, version))
    assert_refused(s_client(port, certs.ca, version, *presenting(self_signed("stranger"))))
    assert_echoes(s_client(port, certs.ca, version, *presenting(certs.client)))


@versions
@pytest.mark.parametrize(("label", "command"), KEYS.values(), ids=KEYS)
def test_key_formats(zipwire, echo_broker, self_signed, s_client, label, command, version):
    server = self_signed("server", command)
    assert f"BEGIN {label}" in server.key.read_text()
    port = zipwire.proxy(echo_broker.port, server.tls()).port
    assert_echoes(s_client(port, server.cert, version))


@pytest.mark.parametrize("command", ["pkcs8 -topk8", "rsa -traditional -aes256"])
def test_a_locked_key_is_explained(zipwire, self_signed, tmp_path, command):
    server = self_signed("server")
    locked = Identity(server.cert, tmp_path / "locked.key")
    openssl(command, "-in", server.key, "-out", locked.key, "-passout", "pass:secret")

    check = zipwire.check(port_config(free_port(), free_port(), locked.tls()))
    assert check.finish() == 1
    for words in "locked.key", "encrypted", "openssl":
        assert words in check.log


@versions
def test_a_self_signed_client_ca(zipwire, echo_broker, certs, self_signed, s_client, version):
    trusted, namesake = self_signed("trusted"), self_signed("namesake")
    port = zipwire.proxy(echo_broker.port, certs.server.tls(client_ca=trusted.cert)).port
    assert_echoes(s_client(port, certs.ca, version, *presenting(trusted)))
    assert_refused(s_client(port, certs.ca, version, *presenting(namesake)))


class TestSelfSignedBroker:
    @pytest.fixture
    def identity(self, self_signed):
        return self_signed("broker")

    @pytest.fixture(params=[ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3], ids=["1.2", "1.3"])
    def trusting(self, request, zipwire, stack, certs, identity):
        """Starts a zipwire with the given `ca`, in front of a TLS broker."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.maximum_version = request.param
        context.load_cert_chain(identity.cert, identity.key)

        def secure_echo(connection):
            with context.wrap_socket(connection, server_side=True) as secure:
                echo(secure)

        broker = stack.enter_context(Server(secure_echo))
        return lambda ca: zipwire.proxy(
            broker.port, certs.server.tls(), tls(ca=ca, server_name="localhost")
        )

    def test_is_trusted_as_its_own_ca(self, trusting, identity, certs, s_client):
        assert_echoes(s_client(trusting(identity.cert).port, certs.ca))

    def test_is_refused_under_a_namesake(self, trusting, self_signed, certs, s_client):
        proxy = trusting(self_signed("namesake").cert)
        client = s_client(proxy.port, certs.ca, "-ign_eof")
        assert client.finish() != 0
        proxy.process.wait_for_log("broker.*certificate|certificate.*broker")


class TestBrokerWithOnlyACommonName(TestSelfSignedBroker):
    @pytest.fixture
    def issuer(self, self_signed):
        return self_signed("issuer")

    @pytest.fixture
    def identity(self, self_signed, issuer, tmp_path):
        """What a plain `openssl x509 -req` makes, which before OpenSSL 3.2 is version 1."""
        made, request = self_signed("broker"), tmp_path / "broker.csr"
        openssl("req -new -subj /CN=broker", "-key", made.key, "-out", request)
        signer = "-CA", issuer.cert, "-CAkey", issuer.key
        openssl("x509 -req -set_serial 1", *signer, "-in", request, "-out", made.cert)
        return made

    def test_is_explained_under_its_issuer(self, trusting, issuer, certs, s_client):
        proxy = trusting(issuer.cert)
        assert s_client(proxy.port, certs.ca, "-ign_eof").finish() != 0
        proxy.process.wait_for_log("subjectAltName.*that very certificate in `ca`")
