"""The page's view of a fleet, for a real status.json with sites and usage substituted into it."""

import json
import re
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from support.browser import figure
from support.ports import LOOPBACK, free_port
from support.tunnels import offering, using
from support.zipwire import admin_config

MB = 1_000_000
MARKUP = '<img src=x onerror="alert(1)"> & a+b/c?d=é#'


def build_site(name, state="up", **fields):
    return {
        "name": name,
        "state": state,
        "version": "0.3.0",
        "last_seen": "2027-01-09T12:00:00Z",
        "last_seen_age_seconds": 0 if state == "up" else 10_800,
        "wire_bytes": 10 * MB,
        "baseline_bytes": 40 * MB,
        "quota": None,
        "streams": 2 if state == "up" else 0,
        "round_trip_seconds": 0.042 if state == "up" else None,
        "terms": "predict, history names" if state == "up" else None,
        "faults": [],
    } | fields


def build_invited_site(name):
    unknown = dict.fromkeys(["version", "last_seen", "last_seen_age_seconds"])
    return build_site(name, "never_connected", wire_bytes=0, baseline_bytes=0, **unknown)


def build_day(age_days, wire_bytes, baseline_bytes):
    day = datetime.now(UTC).date() - timedelta(days=age_days)
    return {"day": day.isoformat(), "wire_bytes": wire_bytes, "baseline_bytes": baseline_bytes}


class MockedPage:
    """A zipwire's page, which is given `status` and `usage` in place of the real responses."""

    def __init__(self, zipwire, page, config):
        admin = free_port()
        zipwire.run(admin_config(admin) + config)
        self._page, self._url = page, f"http://{LOOPBACK}:{admin}/"
        self.status = page.request.get(f"{self._url}status.json").json()
        self.tunnel = self.status["tunnels"][0]
        self.tunnel["faults"] = []
        self.gateway_response = None
        self.usage, self.usage_queries = {"json": {"days": []}}, []
        page.route("**/status.json", self._serve_status)
        page.route(re.compile(r"/usage\.json\?"), self._serve_usage)
        self.state, self.problems = page.get_by_role("status"), page.get_by_label("Problems")
        self.card, self.dialog = page.locator("section").first, page.get_by_role("dialog")
        self.names = page.locator("tbody button")

    def _serve_status(self, route):
        route.fulfill(**(self.gateway_response or {"json": self.status}))

    def _serve_usage(self, route):
        self.usage_queries.append(parse_qs(urlsplit(route.request.url).query))
        route.fulfill(**self.usage)

    def set_sites(self, *sites):
        self.tunnel["fleet"] = {"month": "2027-01", "start": "2027-01-01", "sites": list(sites)}

    def load(self):
        self._page.goto(self._url)

    def get_cells(self, name):
        return self._page.locator(f"tbody tr:has(button:text-is('{name}')) td")


@pytest.fixture(autouse=True)
def assert_no_script_errors(page):
    errors = []
    for event in "pageerror", "dialog":
        page.on(event, lambda error: errors.append(error))
    yield
    assert errors == []


@pytest.fixture
def hub(zipwire, page, tunnels):
    hub = MockedPage(zipwire, page, tunnels.listening(free_port()) + offering("main", free_port()))
    hub.set_sites()
    return hub


@pytest.fixture
def site(zipwire, page, tunnels):
    site = MockedPage(zipwire, page, tunnels.dialling(free_port()) + using("main", free_port()))
    link = {"peer": "hub", "up": True, "terms": "predict", "round_trip_seconds": 0.04, "streams": 0}
    site.tunnel["sites"] = [link]
    return site


def test_revoked_and_invited_sites_are_not_problems(hub):
    revoked = build_site("sold", "revoked", quota=MB, faults=["cannot bind"])
    hub.set_sites(build_site("plant", quota=50 * MB), revoked, build_invited_site("new"))
    hub.load()
    expect(hub.get_cells("plant")).to_have_text(
        ["up", "0.3.0", "10.0 MB of 50.0 MB (20%)", "30.0 MB (75%)", "now"]
    )
    expect(hub.get_cells("new")).to_have_text(
        ["never connected", "\N{EN DASH}", "0 B", "\N{EN DASH}", "never"]
    )
    expect(hub.get_cells("sold").first).to_have_text("revoked")
    expect(hub.state).to_have_text("Nothing is failing")
    expect(hub.card.locator(":is(.bad, .warn):visible")).to_have_count(0)
    expect(figure(hub.card, "Sites up")).to_have_text("1 of 2")


def test_outages_quotas_and_faults_are_problems(hub):
    hub.set_sites(
        build_site("crashed", "down"),
        build_site("capped", "over_quota", quota=10 * MB),
        build_site("faulty", faults=["cannot bind 127.0.0.1:1883"]),
        build_site("near", wire_bytes=80 * MB, quota=100 * MB),
        build_site("below", wire_bytes=80 * MB - 1, quota=100 * MB),
    )
    hub.status["state_error"] = "No space left on device"
    hub.load()
    expect(hub.state).to_have_text("3 failing now, 2 warnings")
    expect(hub.problems.locator("li")).to_contain_text(
        [
            "crashed down, last contact 3 h ago",
            "capped over quota, 10.0 MB of 10.0 MB (100%)",
            "cannot bind 127.0.0.1:1883",
            "Usage is not being saved No space left",
            "near near its quota, 80.0 MB of 100.0 MB (80%)",
        ]
    )
    expect(hub.names).to_have_text(["crashed", "capped", "faulty", "near", "below"])


def test_a_thousand_sites_are_paged_and_their_problems_summarised(hub, page):
    sites = [build_site(f"site-{index}", "down" if index < 400 else "up") for index in range(1000)]
    hub.set_sites(*reversed(sites))
    hub.load()
    expect(hub.state).to_have_text("400 failing now")
    expect(hub.problems.locator("li")).to_have_text([re.compile("400 sites are down.*395 more")])
    expect(hub.names).to_have_text([f"site-{index}" for index in range(50)])
    page.get_by_role("button", name="Next").click()
    expect(hub.names).to_have_text([f"site-{index}" for index in range(50, 100)])
    expect(hub.card).to_contain_text("100 of 1000")
    hub.set_sites(*sites[:3])
    expect(hub.names).to_have_count(3)


def test_the_keyboard_sorts_and_filters(hub, page):
    hub.set_sites(
        build_site("a", version="0.10.0", wire_bytes=2 * MB),
        build_site("b", "down", version="0.9.0", wire_bytes=3 * MB),
        build_invited_site("c"),
        build_site("D", wire_bytes=MB, quota=MB, faults=["cannot bind"]),
    )
    hub.load()
    page.get_by_label("Filter by name").focus()
    page.keyboard.type("d")
    expect(hub.names).to_have_text(["D"])
    page.keyboard.type("x")
    expect(hub.card).to_contain_text("No site matches")
    for key in "Backspace", "Backspace", "Tab", "ArrowDown", "ArrowDown":
        page.keyboard.press(key)
    expect(hub.names).to_have_text(["b"])
    for state in "Near quota", "With faults":
        page.get_by_label("Filter by state").select_option(label=state)
        expect(hub.names).to_have_text(["D"])
    page.keyboard.press("Home")
    for orders in "abcD Dcba", "bDac caDb", "Dbac abDc", "baDc cDab", "Dabc baDc", "aDbc baDc":
        page.keyboard.press("Tab")
        for order in orders.split():
            page.keyboard.press("Enter")
            expect(hub.names).to_have_text(list(order))
    expect(page.locator("th[aria-sort=descending]")).to_have_text("Last contact")


def test_the_focus_survives_a_change_of_order(hub):
    hub.set_sites(build_site("a"), build_site("b"))
    hub.load()
    hub.names.last.focus()
    hub.set_sites(build_site("a"), build_site("b", "down"))
    expect(hub.names).to_have_text(["b", "a"])
    expect(hub.names.first).to_be_focused()


def test_a_selected_site_has_a_chart_and_its_text_stays_text(hub, page):
    hub.set_sites(build_site(MARKUP, version=MARKUP, terms=MARKUP, faults=[MARKUP]))
    days = [build_day(200, 5 * MB, 5 * MB), build_day(3, MB, 4 * MB), build_day(1, 2 * MB, 8 * MB)]
    hub.usage = {"json": {"days": days}}
    hub.load()
    hub.names.press("Enter")
    expect(hub.dialog).to_contain_text("3.0 MB in this period, 12.0 MB without zipwire")
    assert hub.usage_queries == [{"tunnel": ["link"], "site": [MARKUP]}]
    expect(hub.dialog.locator("h2")).to_have_text(MARKUP)
    expect(page.locator("img")).to_have_count(0)
    expect(hub.dialog.get_by_role("listitem")).to_have_count(31)
    heights = [
        hub.dialog.get_by_title(day["day"]).evaluate(
            "bar => parseFloat(getComputedStyle(bar, '::after').height)"
        )
        for day in days[1:]
    ]
    assert heights[1] == pytest.approx(2 * heights[0], abs=1)
    assert heights[0] > 0
    page.get_by_label("Period").select_option(label="13 months")
    expect(hub.dialog).to_contain_text("8.0 MB in this period")
    page.keyboard.press("Escape")
    expect(hub.names).to_be_focused()
    for response, message in [
        ({"json": {"days": []}}, "No traffic in this period"),
        ({"status": 404}, "unavailable: HTTP status 404"),
        ({"json": {"error": "gateway"}}, "unavailable: the response has no"),
    ]:
        hub.usage = response
        hub.names.click()
        expect(hub.dialog).to_contain_text(message)
        expect(hub.dialog.get_by_role("list")).to_be_hidden()
        hub.dialog.get_by_role("button", name="Close").click()


def test_a_site_shows_its_usage_and_the_ports_that_it_cannot_open(site):
    usage = {"month": "2027-01", "wire_bytes": 5 * MB, "quota": None, "is_over_quota": False}
    site.tunnel["usage"] = usage
    site.load()
    expect(figure(site.card, "This month")).to_have_text("5.0 MB")
    expect(site.state).to_have_text("Nothing is failing")
    usage["quota"] = 6 * MB
    expect(figure(site.card, "This month")).to_have_text("5.0 MB of 6.0 MB (83%)")
    expect(site.state).to_have_text("1 warning")
    usage |= {"wire_bytes": 6 * MB, "is_over_quota": True}
    fault = {"reason": "port", "leg": None, "age_seconds": 1, "count": 1, "current": True}
    site.tunnel["faults"] = [fault | {"cause": f"cannot bind {name}"} for name in ("a", "b")]
    expect(site.state).to_have_text("3 failing now")
    expect(site.problems.locator("li")).to_contain_text(["bind a", "bind b", "over quota"])
    site.tunnel["faults"] = []
    expect(site.problems.locator("li")).to_have_count(1)


def test_an_old_fault_at_the_other_end_is_not_claimed_to_be_current(site):
    fault = {"reason": "connect", "leg": "broker", "at_other_end": True, "peer": "hub"}
    fault |= {"cause": "refused", "age_seconds": 10_800, "count": 1, "current": True}
    site.status["ports"][0]["faults"] = [fault]
    site.load()
    expect(site.state).to_have_text("1 warning")
    expect(site.problems).to_contain_text("failed at the last attempt, 3 h ago, 1 time, peer hub")


def test_a_gateway_error_is_shown_as_not_answering(hub):
    hub.load()
    bodies = [{"error": "bad gateway"}, [], None, "down", {"ports": [], "tunnels": []}]
    for code, body in [(502, bodies[0]), (503, hub.status), *((200, body) for body in bodies)]:
        expect(hub.state).to_have_text("Nothing is failing")
        hub.gateway_response = {"status": code, "body": json.dumps(body)}
        expect(hub.state).to_contain_text("Not answering; these figures are from")
        hub.gateway_response = None


def test_overhead_is_a_warning_only_on_a_link_with_traffic(hub, page):
    hub.tunnel["saving"] = {"baseline": 0, "carried": 132_500}
    hub.set_sites(build_site("idle", wire_bytes=132_500, baseline_bytes=0))
    hub.load()
    expect(page.locator("#total")).to_have_text("Overhead 132.5 kB")
    expect(hub.get_cells("idle").nth(3)).to_have_text("overhead 132.5 kB")
    expect(page.locator(":is(.bad, .warn):visible")).to_have_count(0)
    hub.tunnel["saving"] = {"baseline": 10 * MB, "carried": 12 * MB}
    expect(page.locator("#total.warn")).to_have_text("Overhead 2.0 MB (20% more)")


def test_a_certificate_near_expiry_is_not_rounded_to_zero_days(hub):
    hub.load()
    for seconds, expected in (18_000, "5 h left"), (600, "10 min left"), (259_200, "3 days left"):
        hub.tunnel["certificate_expiry_seconds"] = seconds
        expect(figure(hub.card, "Certificate")).to_have_text(expected)


@pytest.mark.parametrize("color_scheme", ["light", "dark"])
def test_a_phone_needs_no_horizontal_scrolling(hub, page, color_scheme):
    page.emulate_media(color_scheme=color_scheme)
    page.set_viewport_size({"width": 360, "height": 640})
    hub.set_sites(build_site("x" * 64, quota=11 * MB, faults=["y" * 200]), build_invited_site("b"))
    hub.usage = {"json": {"days": [build_day(1, MB, 4 * MB)]}}
    hub.load()
    hub.names.first.click()
    page.get_by_label("Period").select_option(label="13 months")
    expect(hub.dialog.get_by_role("listitem")).to_have_count(397)
    for element in page.locator("html"), hub.dialog:
        assert element.evaluate("element => element.scrollWidth <= element.clientWidth")
