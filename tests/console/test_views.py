"""The console as a node serves it, in a real browser."""

import re

import pytest
from playwright.sync_api import expect

from kvstore.launcher.login import login_link
from kvstore_client import Client
from tests.api.http.web import Web
from tests.workflows.stuck import stuck_saga, workers

__all__ = ["stuck_saga", "workers"]

HOSTILE = '<script>window.ran = 1</script><img src=x onerror="window.ran = 1">'


@pytest.fixture
def visit(page, cluster, namespace):
    """Opens a view with the service's token."""
    node = cluster.nodes[0]

    def visit(view):
        code = Web(node, namespace.token)("POST", "/v1/logins").json["code"]
        page.goto(f"{node.http}/console#/{view}?login={code}")

    return visit


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def confirm(page, verb, **fields):
    dialog = page.get_by_role("dialog")
    for name, text in fields.items():
        dialog.locator(f"[name={name}]").fill(text)
    press(dialog, verb)


def test_a_link_logs_in_once_and_a_revoked_token_is_logged_out(page, cluster, admin, namespace):
    link = login_link(cluster, cluster.nodes[0].http)
    page.goto(link)
    expect(page.get_by_role("row").filter(has_text="leader")).to_contain_text(cluster.leader())
    assert "login" not in page.url
    table = admin.table(admin.create_table(f"{namespace.name}.busy").name)
    writes = page.locator(".stat", has_text="Writes")
    expect(writes).to_contain_text("peak")
    table.put_many({str(number): number for number in range(100)})
    expect(writes).to_contain_text(re.compile("peak [1-9]"))

    press(page, "Log out")
    page.goto(link)
    expect(page.get_by_role("alert")).to_contain_text("has been used")
    for token in ("wrong", namespace.token):
        expect(page.get_by_role("alert")).not_to_be_empty()
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
    admin.create_namespace(f"{namespace.name}-rival")
    page.get_by_role("link", name="Tables").click()
    expect(page.get_by_role("heading", level=2)).to_have_text([namespace.name])
    expect(page.get_by_role("link", name="Lab")).to_have_count(0)

    admin.rotate_token(namespace.name)
    expect(page.get_by_role("heading", name="Log in")).to_be_visible()


def test_stored_markup_is_text_and_an_edit_loses_nothing(page, visit, admin, namespace):
    table = admin.table(admin.create_table(f"{namespace.name}.items").name)
    key, exact = f"../{HOSTILE}?#%", {"long": 2**63 + 1, "float": 1.0, "text": '{"a": [,]}\\'}
    table.put(key, HOSTILE)
    table.put("exact", exact, ttl=3600)
    table.put("bytes", b"\0\xff")
    visit(f"tables/{table.name}")
    expect(page.get_by_role("row").nth(1)).to_contain_text('"<script>window.ran = 1</script><img')
    expect(page.get_by_role("table")).to_contain_text(str(2**63 + 1))
    assert page.locator("main script, main img").count() == 0
    assert page.evaluate("window.ran") is None

    for name in ("exact", "bytes"):
        before = table.entry(name)
        press(page, name)
        confirm(page, "Save")
        expect(page.get_by_role("dialog")).to_have_count(0)
        after = table.entry(name)
        assert after.revision > before.revision and repr(after.value) == repr(before.value)
        assert (after.ttl is None) == (before.ttl is None)

    press(page, key)
    confirm(page, "Save", value="{broken")
    expect(page.get_by_role("dialog")).to_contain_text("JSON")
    table.put(key, "a rival's")
    confirm(page, "Save", value='"mine"')
    expect(page.get_by_role("alert")).to_contain_text("Someone has changed this key")
    assert table.get(key) == "a rival's"


@pytest.mark.parametrize("mode", ["quorum", "eventual"])
def test_a_table_is_made_filled_and_emptied_at_phone_width(page, visit, namespace, mode):
    page.set_viewport_size({"width": 360, "height": 700})
    visit("tables")
    press(page, f"Add a table to {namespace.name}")
    page.get_by_label("Mode").select_option(mode)
    confirm(page, "Create", name="new")
    page.get_by_role("link", name=f"{namespace.name}.new").click()
    press(page, "Add a key")
    confirm(page, "Add", key="k" * 300, value="1")
    press(page, "k" * 300)
    confirm(page, "Save", value='"' + "v" * 300 + '"')
    expect(page.get_by_role("table")).to_contain_text("vvv")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    press(page, "Delete " + "k" * 300)
    confirm(page, "Delete")
    expect(page.get_by_text("This table is empty")).to_be_visible()


def test_a_dead_letter_is_replayed_by_keyboard(page, visit, admin, namespace):
    admin.create_topic(f"{namespace.name}.placed")
    topic = admin.topic(f"{namespace.name}.placed")
    group = topic.subscribe("mail")
    message_id = topic.publish(HOSTILE)
    group.receive(wait=30)[0].reject(HOSTILE)
    visit("topics")
    page.get_by_role("link", name="1 dead letter").press("Enter")
    expect(page.get_by_role("cell", name=HOSTILE, exact=True)).to_be_visible()
    for _ in range(4):  # past the way back, "Replay all" and the message itself
        page.keyboard.press("Tab")
    expect(page.get_by_label(f"Replay message {message_id}")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_text("No dead letters")).to_be_visible()
    assert [message.value for message in group.receive(wait=30)] == [HOSTILE]


@pytest.mark.parametrize(("remedy", "event"), [("Retry", "retried"), ("Resolve", "resolved")])
def test_a_stuck_saga_is_attended_to(page, visit, admin, stuck_saga, remedy, event):
    visit("workflows")
    page.get_by_role("link", name=stuck_saga).click()
    expect(page.locator(".events")).to_contain_text("failed: out of stock")
    press(page, remedy)
    confirm(page, remedy, note="ticket 7")
    expect(page.locator(".events")).to_contain_text(f"{event}: ticket 7")
    expect(page.locator(".heading")).to_contain_text("compensated")
    assert admin.workflow(stuck_saga).info().status == "compensated"


def test_a_stalled_choreography_leads_to_its_dead_letter(page, visit, admin, namespace):
    placed, paid, chain = (f"{namespace.name}.{name}" for name in ("placed", "paid", "o/19"))
    for name in (placed, paid):
        admin.create_topic(name)
    group = admin.topic(placed).subscribe("charge")
    admin.topic(placed).publish("tea", chain=chain)
    (message,) = group.receive(wait=30)
    admin.topic(paid).publish("tea", headers=message.headers)
    message.reject(HOSTILE)
    visit("workflows")
    page.get_by_label("Id").fill(chain)
    page.keyboard.press("Enter")
    events = page.locator(".events li")
    expect(events).to_contain_text([HOSTILE, f"no subscriberCaused by {placed} #{message.id}"])
    events.get_by_role("link", name="dead letter").press("Enter")
    expect(page.get_by_role("cell", name=HOSTILE, exact=True)).to_be_visible()


def test_a_namespace_is_made_limited_and_emptied(page, cluster, admin, namespace):
    name = f"{namespace.name}-new"
    admin.set_quota(namespace.name, max_bytes=2**63 - 1, max_rate=10**17)  # past a JS number
    page.goto(login_link(cluster, cluster.nodes[0].http, "tables"))
    expect(page.get_by_role("main")).to_contain_text("up to 100,000,000,000,000,000 operations")
    press(page, "New namespace")
    confirm(page, "Create", name=name)
    with Client(cluster.url, token=page.get_by_label("Its token").input_value(), timeout=30) as kv:
        kv.create_table(f"{name}.items")
        page.keyboard.press("Escape")
        expect(page.get_by_role("button", name="New namespace")).to_be_focused()

        press(page, f"Set the quota of {name}")
        confirm(page, "Save", storage="0")
        expect(page.get_by_role("dialog")).to_contain_text("at least 1 B")
        confirm(page, "Save", storage="1.5")
        expect(page.get_by_role("main")).to_contain_text("of 1.5 GiB")
        press(page, f"Set the quota of {name}")
        confirm(page, "Save", rate="500")
        expect(page.get_by_role("dialog")).to_have_count(0)
        assert [(each.max_bytes, each.max_rate) for each in kv.list_quotas()] == [(3 << 29, 500)]

        press(page, f"Drop {name}.items")
        confirm(page, "Drop", typed="items")
        expect(page.get_by_role("dialog")).to_contain_text(f"type {name}.items exactly")
        confirm(page, "Drop", typed=f"{name}.items")
        expect(page.get_by_role("dialog")).to_have_count(0)
        assert kv.list_tables() == []


def test_a_released_lock_passes_to_the_next_in_line(page, visit, namespace):
    name = f"{namespace.name}.a/b+c"
    with Client(namespace.url, timeout=30) as kv, kv.lease(600) as lease:
        kv.lock(name, ttl=600, value="first").acquire()
        kv.table(f"{namespace.name}.kv-locks").put(f"a%2Fb%2Bc/{lease.id}", "next", lease=lease)
        visit("locks")
        expect(page.get_by_role("cell").nth(1)).to_have_text('"first"')
        press(page, f"Release {name}")
        confirm(page, "Release")
        expect(page.get_by_role("cell").nth(1)).to_have_text('"next"')
