"""The admin endpoint, as Prometheus's own tools and Chromium read it."""

import json
import re
import socket
from dataclasses import dataclass
from urllib.request import ProxyHandler, Request, build_opener

import pytest
from playwright.sync_api import expect
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from support.browser import figure
from support.client import Client
from support.data import ticks
from support.ports import LOOPBACK, free_port
from support.process import run
from support.wait import TIMEOUT, wait_until
from support.zipwire import admin_config, port_config

HOSTILE = '<img src=x onerror="alert(1)">\\n\\"} 1\n# EOF é'
MESSAGE = ticks(20_000)


@dataclass
class Site:
    url: str
    plain: Client
    secure: Client


@pytest.fixture
def site(stack, zipwire, tunnels, echo_broker, certs):
    """Two ports with a client each, and a tunnel. The hostile port has also closed two."""
    admin, plain, secure = free_port(), free_port(), free_port()
    process = zipwire.run(
        admin_config(admin)
        + tunnels.listening(free_port())
        + port_config(plain, echo_broker.port, f"name = {json.dumps(HOSTILE)}")
        + port_config(secure, echo_broker.port, 'name = "secure"\n' + certs.server.tls())
    )
    with Client(plain), socket.create_connection((LOOPBACK, plain)) as damaged:
        damaged.sendall(b"\xff" * 8)
        process.wait_for_log("reason=decompression")
    process.wait_for_log("reason=orderly")
    clients = [stack.enter_context(Client(*to)) for to in [(plain, None), (secure, certs.ca)]]
    for client in clients:
        client.echo(MESSAGE)
    return Site(f"http://{LOOPBACK}:{admin}/", *clients)


def scrape(site, accept):
    request = Request(f"{site.url}metrics", headers={"Accept": accept})
    with build_opener(ProxyHandler({})).open(request, timeout=TIMEOUT) as response:
        return response.headers.get_content_type(), response.read()


def test_promtool_accepts_the_metrics(site):
    kind, body = scrape(site, "*/*")
    assert kind == "text/plain"
    assert b"zipwire_bytes_total{" in body
    assert b"zipwire_tunnel_bytes_total{" in body
    run("promtool", "check", "metrics", stdin=body)


def test_a_strict_openmetrics_parser_reads_back_the_name_and_the_counts(site):
    kind, body = scrape(site, "application/openmetrics-text;version=1.0.0,text/plain;q=0.5")
    assert kind == "application/openmetrics-text"
    families = text_string_to_metric_families(body.decode())
    samples = [sample for family in families for sample in family.samples]

    def value(name, **labels):
        (found,) = (s.value for s in samples if (s.name, s.labels) == (f"zipwire_{name}", labels))
        return found

    assert value("bytes_total", port=HOSTILE, direction="to_client", leg="broker") == len(MESSAGE)
    assert value("connections_closed_total", port=HOSTILE, reason="decompression") == 1
    assert value("connections_open", port="secure") == 1
    assert value("certificate_expiry_seconds", port="secure") > 0
    assert value("reloads_total", result="failed") == 0


def test_the_page_shows_live_figures_keeps_names_as_text_and_stands_alone(site, page):
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    for event in "console", "pageerror", "dialog":
        page.on(event, lambda complaint: complaints.append(complaint))
    page.goto(site.url)
    expect(page.locator("section")).to_have_count(3)
    _, hostile, secure = page.locator("section").all()

    assert hostile.locator("h2").text_content() == HOSTILE
    expect(page.locator("img")).to_have_count(0)
    expect(hostile).to_contain_text("orderly 1")
    expect(hostile).to_contain_text("decompression 1")
    expect(figure(hostile, "Certificate")).to_have_text("none")
    expect(figure(secure, "Certificate")).to_have_text(re.compile(r"^[1-9]\d* days left$"))
    for card in hostile, secure:
        expect(figure(card, "Saved")).to_have_text(re.compile(r"^[23]\d\.\d kB \([678]\d%\)$"))
        expect(figure(card, "Connections")).to_have_text("1")
        expect(card).to_contain_text("compared with the same traffic uncompressed")

    def area(card):
        box = card.locator("polygon.saved").evaluate("it => it.getBoundingClientRect().toJSON()")
        return box["width"] * box["height"]

    for card, client in (hostile, site.plain), (secure, site.secure):
        assert area(card) == 0
        client.echo(MESSAGE)
        wait_until(lambda card=card: area(card) > 0, "the chart to rise")
    before = area(secure)
    wait_until(lambda: area(secure) > before, "the chart to move on")

    assert [url for url in requests if not url.startswith(site.url)] == []
    assert complaints == []
