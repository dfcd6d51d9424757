"""Every destructive question says what it would cost, as things stand."""

import pytest
from playwright.sync_api import expect

from redmq_client import Client
from tests.protocols.http.console.steps import (
    answer,
    dialog,
    figure,
    fill,
    press,
    region,
    row,
    send_many,
    sign_in,
    slow_down,
    submit,
    visit,
)


def test_options_that_drop_messages_ask_first(page, api, native):
    api.put("queues/~/jobs", durable=True, arguments={"x-message-ttl": 600_000})
    send_many(native, "jobs", 10)
    sign_in(page, api, "channel", name="jobs")
    press(page, "Edit options")
    expect(page.get_by_label("When full").locator(":checked")).to_have_text("Default: drop the oldest")
    fill(page, Time_to_live="0")
    expect(dialog(page)).to_contain_text('"Time to live" of 0 is not "off"')
    answer(page, "Save", Time_to_live="", Most_messages="3")
    question = page.get_by_role("dialog", name="Save all the same?")
    expect(question).to_contain_text("7 messages in jobs will be dropped")
    answer(page, "Cancel")
    expect(question).to_have_count(0)
    assert api.get("queues/~/jobs")["messages"] == 10
    answer(page, "Save")
    submit(page, "Save anyway")
    assert api.get("queues/~/jobs")["options"] == {"max_length": 3}
    expect(region(page, "Options")).to_contain_text("Time to liveno limit")
    expect(region(page, "Options")).to_contain_text("Declared argumentsx-message-ttl: 600000")


@pytest.mark.slow
def test_a_policy_lists_what_it_matches_and_costs(page, api, native):
    api.load(queues=[{"name": "tmp.1"}, {"name": "htmpl-orders"}])
    send_many(native, "htmpl-orders", 4)
    sign_in(page, api, "policies")
    press(page, "New policy")
    fill(page, Name="tidy", Pattern="tmp.*", Settings='{"expires": 60000}')
    expect(dialog(page)).to_contain_text(
        "htmpl-orders has no reader. After 1 min unread it is deleted, with 4 messages"
    )
    fill(page, Settings='{"alternate-exchange": "spare"}')
    expect(dialog(page)).to_contain_text("It can have no effect")
    answer(page, "Save", Settings='{"max-length": 1}')
    expect(page.get_by_role("dialog", name="all the same")).to_contain_text(
        "3 messages in htmpl-orders will be dropped"
    )
    assert api.get("policies/~") == []


@pytest.mark.slow
def test_a_question_on_a_slow_link_has_a_current_count_or_none(page, api, native):
    send_many(native, "jobs", 902)
    sign_in(page, api, "channel", name="jobs")
    expect(page.get_by_role("button", name="Purge")).to_be_visible()
    slow_down(page, 1)
    press(page, "Delete")
    expect(dialog(page).get_by_role("button", name="Delete")).to_be_disabled()
    expect(dialog(page)).to_contain_text("902 messages will be gone")
    send_many(native, "jobs", 8)
    expect(dialog(page)).to_contain_text("910 messages will be gone")
    page.route("**/api/**", lambda route: route.abort())
    expect(dialog(page)).to_contain_text("What this would do is not known")
    expect(dialog(page)).not_to_contain_text("910")


@pytest.mark.slow
def test_a_deletion_names_all_that_goes_or_breaks_and_what_is_missing_can_be_mended(page, api):
    api.load(
        exchanges=[
            {"name": "spare", "type": "fanout", "auto_delete": True},
            {"name": "orders", "type": "topic", "arguments": {"alternate-exchange": "spare"}},
        ],
        queues=[{"name": "triage"}, {"name": "jobs", "arguments": {"x-dead-letter-exchange": "spare"}}],
        bindings=[{"source": "spare", "destination": "triage"}],
    )
    sign_in(page, api, "bindings")
    press(page, "Unbind triage from spare@")
    expect(dialog(page)).to_contain_text("Deletes the exchange spare")
    expect(dialog(page)).to_contain_text("The alternate of the exchange orders will lead nowhere")
    expect(dialog(page)).to_contain_text("The dead-letter address of the channel jobs will lead nowhere")
    submit(page, "Unbind")
    visit(page, api, "channel", name="jobs")
    expect(region(page, "Options")).to_contain_text("missing")
    visit(page, api, "map")
    expect(page.get_by_label("exchange spare")).to_contain_text("does not exist")
    page.get_by_label("exchange orders").click()
    expect(region(page, "Details")).to_contain_text("sparemissing")
    press(page, "Edit the exchange")
    fill(page, Alternate_exchange="amq.fanuot")
    expect(dialog(page)).to_contain_text("There is no exchange amq.fanuot")
    submit(page, "Save", Alternate_exchange="amq.fanout")
    assert api.get("exchanges/~/orders")["alternate"] == "amq.fanout"


@pytest.mark.slow
def test_a_question_identifies_its_row_and_focus_stays_with_the_row(page, api):
    def bind(to, kind):
        api.post(f"bindings/~/e/amq.headers/q/{to}", arguments={"kind": kind})

    api.load(queues=[{"name": "a"}, {"name": "b"}])
    bind("b", "pdf")
    bind("b", "zip")
    sign_in(page, api, "bindings", sort="destination")
    unbind = page.get_by_role("button", name='kind: "zip"')
    unbind.focus()
    bind("a", "csv")
    expect(page.locator("tbody tr")).to_have_count(3)
    expect(unbind).to_be_focused()
    page.keyboard.press("Enter")
    expect(dialog(page)).to_contain_text('kind: "zip"')
    submit(page, "Unbind")
    assert {each["arguments"]["kind"] for each in api.get("bindings/~?implicit=false")} == {"pdf", "csv"}


@pytest.mark.slow
def test_a_reader_that_only_holds_is_marked_and_not_counted(page, api, native):
    send_many(native, "jobs", 1)
    messages = iter(native.channel("jobs"))
    assert next(messages)
    del messages
    [connection] = api.get("vhosts/~/connections")
    sign_in(page, api, "connection", name=connection["name"])
    expect(row(page, "jobs")).to_contain_text("only holds")
    expect(figure(page, "Readers")).to_have_text("0")


@pytest.mark.slow
def test_a_connection_is_found_by_name_and_shows_what_it_holds(page, api, native, name):
    send_many(native, "jobs", 1)
    with Client(api.url, name=f"{name}-worker") as worker:
        assert next(iter(worker.channel("jobs")))
        sign_in(page, api, "connections", search=f"{name}-work")
        page.get_by_role("link", name=f"{name}-worker").click()
        expect(row(page, "jobs").get_by_role("cell").nth(2)).to_have_text("1")
        press(page, "Close")
        expect(dialog(page)).to_contain_text(f"Close the connection of {name}-worker?")
        expect(dialog(page)).to_contain_text("Stops reading jobs, which gets back 1 message")
        submit(page, "Cancel")
        page.get_by_role("link", name="jobs").click()
        expect(region(page, "Messages")).to_contain_text("held for")
