"""What is installed beside the binary: the manual, completions, and the files in deploy/."""

import os
import re
import tomllib

import kubernetes_validate
import pytest
import yaml

from support.process import Process, run
from support.zipwire import BINARY, ROOT

UNIT = ROOT / "deploy/zipwire.service"
# Seconds: the default `drain`, and how much longer zipwire may take to stop.
DRAIN, CLOSING = 20, 5


def run_quietly(*command, **env):
    """The output of a program that must succeed with no warning."""
    with Process(*command, env=os.environ | env) as process:
        assert (process.finish(), process.log) == (0, "")
        return process.output.decode()


@pytest.fixture
def commands():
    listed = re.findall(r"(?m)^  ([a-z]+)  ", run(BINARY, "--help").decode())
    assert "run" in listed
    return set(listed) - {"help"}


@pytest.fixture
def manual(tmp_path):
    page = tmp_path / "man1/zipwire.1"
    page.parent.mkdir()
    page.write_bytes(run(BINARY, "man"))
    return page


@pytest.fixture
def manifest():
    documents = yaml.safe_load_all((ROOT / "deploy/kubernetes.yaml").read_text())
    return {document["kind"]: document for document in documents}


def test_man_shows_every_command_with_no_warning(manual, commands):
    text = run_quietly("man", "--warnings=w", "-l", manual, LC_ALL="C.UTF-8", MANWIDTH="80")
    assert set(re.findall(r"(?m)^   zipwire (\w+)", text)) >= commands


def test_bash_accepts_the_completions_and_offers_every_command(tmp_path, commands):
    script = tmp_path / "zipwire.bash"
    script.write_bytes(run(BINARY, "completions", "bash"))
    run_quietly("bash", "-n", script)
    tab = 'COMP_WORDS=(zipwire ""); COMP_CWORD=1; _zipwire zipwire "" zipwire'
    offered = run_quietly("bash", "-c", f'. "$0"; {tab}; echo "${{COMPREPLY[@]}}"', script)
    assert set(offered.split()) >= commands


def test_systemd_accepts_the_unit_and_rates_it_well_confined(tmp_path, manual):
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace("/usr/local/bin/zipwire", str(BINARY)))
    run_quietly("systemd-analyze", "verify", unit, MANPATH=str(manual.parents[1]))
    # The threshold is in tenths: an exposure of 2 out of 10.
    run("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)
    assert int(re.search(r"TimeoutStopSec=(\d+)s", unit.read_text())[1]) > DRAIN + CLOSING


@pytest.mark.parametrize("version", ["1.28", "1.37"])
def test_the_manifest_fits_the_kubernetes_schema(manifest, version):
    assert manifest.keys() == {"ConfigMap", "Deployment", "Service"}
    for document in manifest.values():
        kubernetes_validate.validate(document, version, strict=True)


def test_the_manifests_config_is_valid_and_agrees_with_its_pod(manifest, zipwire, tmp_path):
    text = manifest["ConfigMap"]["data"]["config.toml"]
    run(BINARY, "hub", "hq.example.com:7443", "mqtt=broker:1883", "-c", tmp_path / "hub.toml")
    local = text.replace("/etc/zipwire-tls", str(tmp_path / "certs"))
    assert zipwire.check(local).finish() == 0

    config, pod = tomllib.loads(text), manifest["Deployment"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    listeners = [*config["tunnel"], {"name": "admin", **config["admin"]}]
    assert {port["name"]: port["listen"] for port in listeners} == {
        port["name"]: f"0.0.0.0:{port['containerPort']}" for port in container["ports"]
    }
    _, pause = container["lifecycle"]["preStop"]["exec"]["command"]
    drain = config["drain"].removesuffix("s")
    assert pod["terminationGracePeriodSeconds"] > int(pause) + int(drain) + CLOSING
