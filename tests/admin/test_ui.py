import asyncio
import json
import shutil
import time
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect, sync_playwright

from exitgate.admin import recent
from exitgate.admin.ui import Ui
from exitgate.audit.writer import RequestLog
from exitgate.config.load import load_policy
from exitgate.config.state import State
from exitgate.policy.budget import counter_key
from exitgate.policy.decide import Request, decide
from exitgate.policy.target import Target
from exitgate.store import open_captures, open_ledger
from exitgate.store.captures import Capture
from exitgate.store.ledger import Charge
from tests.support.audit import HOSTILE, KEY, admin_port, allowed, entry, refused

POLICY = """
allow: [ok.test, {host: api.test, methods: [GET], paths: [/v1], query: [page]}]
deny: [denied.test]
budget: {requests: 100}
"""


@pytest.fixture
def state(tmp_path):
    (tmp_path / "policy.yaml").write_text(POLICY)
    return State(tmp_path)


@pytest.fixture
def log(state):
    return RequestLog(state.audit, KEY)


@pytest.fixture
def ui(state):
    policy = load_policy(state.path / "policy.yaml")
    return Ui(state, None, lambda: policy)


def ask(ui, route, **query):
    return json.loads(ui.answer(f"/ui/{route}", query).body)


def verdict(state, method, url, *rules):
    return decide(load_policy(state.path / "policy.yaml", rules).default, Request(Target.parse(url), method))


def refuse(state, log, method, url):
    found, target = verdict(state, method, url), Target.parse(url)
    refused(log, str(target.host), code=found.code, rule=found.rule, method=method, url=url, port=target.port)


def test_the_overview_counts_filters_and_stays_current(ui, log):
    allowed(log, time=time.time() - 2000)
    allowed(log, path="/Needle", time=time.time() - 450)
    slow = entry()
    log.begin(slow)
    refused(log, client="other")
    data = ask(ui, "overview")
    assert data["totals"]["decisions"] == {"allow": 2, "deny": 1}
    assert {"allow": 1} in data["buckets"][27:31]
    assert [request["finished"] for request in data["requests"]] == [True, False, True]
    log.finish(slow)
    log.flush()
    assert ask(ui, "request", id=slow.id)["request"]["finished"]
    queries = [
        {"range": "3600"},
        {"range": "²"},
        {"search": "needle ok."},
        {"client": "agent"},
        {"decision": "x"},
    ]
    assert [ask(ui, "overview", **query)["matched"] for query in queries] == [4, 3, 1, 2, 0]


def test_the_page_says_when_it_holds_only_part_of_the_log(ui, log, monkeypatch):
    monkeypatch.setattr(recent, "MAX_REQUESTS", 3)
    written = [allowed(log).id for _ in range(5)]
    data = ask(ui, "overview")
    assert [request["id"] for request in data["requests"]] == written[:1:-1]
    assert data["complete_from"] == data["requests"][-1]["time"]


@pytest.mark.parametrize(
    ("method", "url", "still_refused"),
    [
        ("GET", "https://new.test/a", ("POST", "https://new.test/a")),
        ("CONNECT", "https://new.test:8443", ("CONNECT", "https://new.test")),
        ("GET", "http://ok.test:8080/", ("GET", "http://ok.test:8081/")),
        ("POST", "https://api.test/v1/jobs", ("POST", "https://api.test/v1/keys")),
        ("GET", "https://api.test/a],host:b,c:[", ("GET", "https://api.test/b")),
        ("GET", "https://api.test/v1?sort=1", ("GET", "https://api.test/v1?other=1")),
    ],
)
def test_the_proposed_rule_admits_the_request_and_little_else(ui, state, log, method, url, still_refused):
    refuse(state, log, method, url)
    [group] = ask(ui, "overview")["refused"]
    assert verdict(state, method, url, group["rule"]).decision == "allow"
    assert verdict(state, *still_refused, group["rule"]).decision == "deny"


@pytest.mark.parametrize(
    ("url", "note"),
    [
        ("https://denied.test/", "deny rule"),
        ("http://10.0.0.1/", "not public"),
        ("https://api.test/*", "No simple rule"),
    ],
)
def test_no_rule_is_proposed_where_none_should_be(ui, state, log, url, note):
    refuse(state, log, "GET", url)
    [group] = ask(ui, "overview")["refused"]
    assert group["rule"] is None
    assert note in group["note"]


def test_a_refused_redirect_gets_the_rule_for_its_destination(ui, log):
    detail = "The redirect is not allowed. HOST_NOT_ALLOWED: GET https://cdn.test/file"
    refused(log, "ok.test", code="REDIRECT_NOT_ALLOWED", detail=detail)
    [group] = ask(ui, "overview", search="cdn.test")["refused"]
    assert (group["rule"], group["redirects"]) == ("{host: cdn.test, schemes: [https], methods: [GET]}", 1)


def test_a_host_that_was_added_since_is_marked(ui, log):
    refused(log, "ok.test")
    assert "now" in ask(ui, "overview")["refused"][0]["note"]


async def fill_store(state, request):
    ledger, captures = open_ledger(None, state), open_captures(None, state)
    keys = counter_key("requests", "client", request.client), counter_key("requests", "grant", "g1")
    await ledger.spend([Charge(key, 7, 100, 3600) for key in keys])
    names = {"id": request.id, "client": request.client, "url": request.url, "final_url": request.url}
    head = {"status": 200, "content_type": None, "content_encoding": None, "fetched_at": datetime.now(UTC)}
    await captures.put(Capture(**names, **head, body=b"x"))
    brief = {"id": request.id, "url": request.url, "outcome": "kept", "body": "the page's words"}
    await captures.finish(await captures.claim(), json.dumps(brief), "kept")
    await ledger.close()
    await captures.close()


def test_budgets_and_brief_outcomes_come_from_the_store(ui, state, log):
    log.event("grant_seen", grant="g1", budget={"requests": 10})
    request = allowed(log, path="/?token=hunter2", grant="g1")
    asyncio.run(fill_store(state, request))
    data = ask(ui, "store", client="agent")
    assert [(meter["spent"], meter["limit"]) for meter in data["budget"]["meters"]] == [(7, 100), (7, 10)]
    assert data["briefs"]["outcomes"] == {"kept": 1}
    assert ask(ui, "request", id=request.id)["brief"]["outcome"] == "kept"
    assert "hunter2" not in str(data)
    assert "words" not in str(data)


def test_a_lost_store_costs_only_its_panels(ui, state, log):
    state.captures.mkdir(parents=True)
    request = allowed(log)
    assert "error" in ask(ui, "store")["briefs"]
    assert ask(ui, "request", id=request.id)["request"]["id"] == request.id


@pytest.mark.system
class TestInChromium:
    @pytest.fixture
    def page(self):
        if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
            pytest.skip("needs chromium")
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=program)
            page, errors = browser.new_page(), []
            expect.set_options(timeout=30_000)
            page.on("pageerror", lambda error: errors.append(error))
            page.on("console", lambda message: "Policy" in message.text and errors.append(message.text))
            yield page
            browser.close()
        assert errors == []

    @pytest.fixture
    def url(self, ui):
        with admin_port(ui=ui) as url:
            yield f"{url}/ui"

    def test_hostile_text_stays_text_in_every_panel(self, page, url, log):
        refused(log, HOSTILE, HOSTILE, client=HOSTILE, method=HOSTILE, detail=HOSTILE, secrets=[HOSTILE])
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        page.goto(url)
        page.locator("#clients button").click()
        expect(page.locator("#timeline")).to_contain_text("<img src=x")
        page.locator("#requests button").click()
        expect(page.locator("#fields")).to_contain_text(r"\x1b[2J\x9b31m\u202e")
        assert (page.title(), page.locator("img").count()) == ("Exitgate", 1)
        assert not set(page.locator("body").text_content()) & set("\x1b\x9b\u202e")
        assert all(address.startswith(url) for address in asked)

    def test_the_keyboard_reaches_everything_while_requests_arrive(self, page, url, log):
        first = allowed(log)
        page.goto(url)
        rows = page.locator("#requests button")
        expect(rows).to_have_count(1)
        page.keyboard.press("j")
        refused(log)
        expect(rows).to_have_count(2)
        page.keyboard.press("Enter")
        expect(page.locator("#fields")).to_contain_text(first.id)
        page.keyboard.press("Escape")
        expect(rows.last).to_be_focused()
        page.keyboard.press("p")
        expect(page.locator("#live")).to_have_text("Paused")
        page.keyboard.type("/bad.te")
        expect(rows).to_have_count(1)
        page.reload()
        expect(page.get_by_label("Search")).to_have_value("bad.te")
        expect(page.locator("#refused code")).to_contain_text("host: bad.test")

    def test_the_token_is_asked_for_and_a_lost_gate_is_announced(self, page, ui, log):
        allowed(log)
        with admin_port(ui=ui, token="rïght") as url:
            page.goto(f"{url}/ui")
            for token, panel, text in (
                ("wrong", "#login", "not the token"),
                ("rïght", "#requests", "ok.test"),
            ):
                page.locator("#login input").fill(token)
                page.keyboard.press("Enter")
                expect(page.locator(panel)).to_contain_text(text)
        expect(page.get_by_role("alert")).to_contain_text("does not answer")

    def test_it_fits_a_phone_and_follows_the_colour_scheme(self, page, url, log):
        allowed(log, path="/long" * 100)
        page.set_viewport_size({"width": 380, "height": 700})
        page.goto(url)
        expect(page.locator("#requests button")).to_have_count(1)
        assert page.evaluate("document.documentElement.scrollWidth") == 380
        for scheme, colour in (("light", "rgb(244, 245, 247)"), ("dark", "rgb(14, 17, 22)")):
            page.emulate_media(color_scheme=scheme)
            expect(page.locator("body")).to_have_css("background-color", colour)
