"""A form saves what was typed, exactly, and only onto the version that it showed."""

import pytest
from playwright.sync_api import expect

from tests.protocols.http.api import Api, escape
from tests.protocols.http.console.steps import answer, dialog, fill, press, region, row, sign_in, submit, toast, visit

EXACT = '{"id": 1234567890123456789, "weight": 1.0}'


def test_numbers_pass_through_exactly(page, api, native):
    api.put("queues/~/jobs", durable=True)
    sign_in(page, api, "channel", name="jobs")
    press(page, "Add a binding")
    submit(page, "Bind", From_exchange="amq.headers ", Arguments=EXACT)
    expect(region(page, "Bindings")).to_contain_text("id: 1234567890123456789, weight: 1.0")
    press(page, "Send a message")
    submit(page, "Send", Address="amq.headers@", Headers=EXACT)
    expect(region(page, "Messages")).to_contain_text("id: 1234567890123456789, weight: 1.0")
    assert repr(native.peek("jobs")[0].headers) == "{'id': 1234567890123456789, 'weight': 1.0}"
    press(page, "Edit options")
    submit(page, "Save", Most_bytes="1234567890123456789")
    expect(region(page, "Options")).to_contain_text("1,234,567,890,123,456,789")


@pytest.mark.slow
def test_an_exchanges_arguments_are_given_and_outlast_an_edit_of_its_alternate(page, api):
    sign_in(page, api, "exchanges")
    press(page, "New exchange")
    submit(page, "Create", Name="orders", Alternate_exchange="amq.fanout", Arguments=EXACT)
    page.get_by_role("link", name="orders").click()
    press(page, "Edit the exchange")
    submit(page, "Save", Alternate_exchange="")
    assert repr(api.get("exchanges/~/orders")["arguments"]) == "{'id': 1234567890123456789, 'weight': 1.0}"


@pytest.mark.slow
def test_errors_use_the_forms_words_and_a_pasted_name_loses_its_spaces(page, api):
    sign_in(page, api, "channels")
    press(page, "New channel")
    for label, text, error in [
        ("Time to live", "-1", '"Time to live" must be a number of at least 0.'),
        ("Attempts", "2.5", '"Attempts" must be a whole number.'),
        ("Rate", "fast", '"Rate" must be a number, not "fast".'),
    ]:
        answer(page, "Create", Name=" jobs ", **{label: text})
        expect(dialog(page).get_by_role("alert")).to_have_text(error)
        fill(page, **{label: ""})
    submit(page, "Create")
    assert api.names("queues/~") == ["jobs"]


@pytest.mark.slow
def test_a_form_in_one_tab_cannot_undo_what_another_did(open_tab, api, name):
    api.put("queues/~/jobs", durable=True)
    api.put("policies/~/short", pattern="^none$", definition={"max-length": 5})
    api.new_user(name)
    mine, theirs = open_tab(), open_tab()
    for page in mine, theirs:
        sign_in(page, api, "channel", name="jobs")
        press(page, "Edit options")
    submit(theirs, "Save", Attempts="3")
    answer(mine, "Save", Rate="5")
    expect(dialog(mine)).to_contain_text("has been changed since it was read")
    assert api.get("queues/~/jobs")["options"] == {"max_attempts": 3}

    for section, subject, path in ("policies", "short", "policies/~/short"), ("users", name, f"users/{name}"):
        visit(mine, api, section, search=subject)
        press(mine, f"Edit {subject}")
        api.delete(path)
        answer(mine, "Save")
        expect(dialog(mine)).to_contain_text("has been deleted since it was read")
        assert api.request("GET", path).status == 404


@pytest.mark.slow
def test_limits_and_deletions_yield_to_a_change_made_meanwhile(page, api, name):
    api.new_user(name)
    sign_in(page, api, "users", search=name)
    press(page, f"Limit {name}")
    api.put(f"user-limits/{name}/max-connections", value=9)
    answer(page, "Save", Most_connections="3")
    expect(dialog(page)).to_contain_text("has been changed since it was read")
    submit(page, "Cancel")
    press(page, f"Delete {name}")
    api.new_user(name, tags="monitoring")
    answer(page, "Delete")
    expect(dialog(page)).to_contain_text("has been changed since it was read")
    assert api.get(f"users/{name}")["limits"] == {"max-connections": 9}


@pytest.mark.slow
def test_a_new_channels_form_shows_the_defaults_for_the_name_that_is_typed(page, api):
    api.put("policies/~/cap", pattern="^tmp", definition={"max-length": 5, "overflow": "drop-head"})
    sign_in(page, api, "channels")
    press(page, "New channel")
    expect(page.get_by_label("When full").locator(":checked")).to_have_text("Default: refuse the send")
    fill(page, Name="tmp.1")
    expect(page.get_by_label("When full").locator(":checked")).to_have_text("Default: drop the oldest")
    expect(page.get_by_label("Most messages")).to_have_attribute("placeholder", "Default: 5")
    expect(page.get_by_label("Dead letters go to")).to_have_attribute("placeholder", "Default: tmp.1.dead")


@pytest.mark.slow
def test_bindings_are_found_by_their_arguments(page, api):
    bindings = [{"source": "amq.headers", "destination": "jobs", "arguments": {"kind": k}} for k in ("pdf", "zip")]
    api.load(queues=[{"name": "jobs"}], bindings=bindings)
    sign_in(page, api, "bindings", search="zip")
    expect(page.locator("tbody tr")).to_contain_text(['kind: "zip"'])
    expect(page.locator("tbody tr")).to_have_count(1)


@pytest.mark.slow
def test_a_grant_opens_as_it_is_and_a_new_one_allows_nothing(page, api, name):
    def grants():
        return {each["vhost"]: (each["configure"], each["write"], each["read"]) for each in api.get(own)}

    own = f"users/{name}/permissions"
    api.new_user(name, write="^a$", read="^b$")
    sign_in(page, api, "users", search=name)
    press(page, f"Grant {name}")
    submit(page, "Save", Read="^c$")
    later = api.new_vhost(f"{name}-later")
    press(page, f"Grant {name}")
    dialog(page).get_by_label("Virtual host").select_option(later.vhost)
    submit(page, "Save", Read="^d$")
    assert grants() == {api.vhost: ("", "^a$", "^c$"), later.vhost: ("", "", "^d$")}
    page.get_by_label("Search permissions").fill("^d$")
    expect(region(page, "Permissions").locator("tbody tr")).to_have_count(1)
    press(page, f"Edit {name} in {later.vhost}")
    submit(page, "Save", Write="^e$")
    assert grants() == {api.vhost: ("", "^a$", "^c$"), later.vhost: ("", "^e$", "^d$")}
    api.delete(f"vhosts/{later.vhost}")


@pytest.mark.slow
def test_tags_limits_and_topic_permissions_are_set(page, api, name):
    api.new_user(name, tags="team-a", read=".*")
    sign_in(page, api, "users", search=name)
    press(page, f"Edit {name}")
    dialog(page).get_by_label("Monitoring").check()
    submit(page, "Save")
    press(page, f"Limit {name}")
    submit(page, "Save", Most_connections="3")
    press(page, "Add a topic permission")
    submit(page, "Save", User=name, Exchange="amq.topic", Read="^eu\\.")
    expect(region(page, "Topic permissions")).to_contain_text("^eu\\.")
    user = api.get(f"users/{name}")
    assert (user["tags"], user["limits"]) == (["team-a", "monitoring"], {"max-connections": 3})
    assert [(each["write"], each["read"]) for each in api.get(f"users/{name}/topic-permissions")] == [("", "^eu\\.")]


@pytest.mark.slow
def test_a_new_administrator_can_take_over(page, start_server):
    api = Api(start_server())
    sign_in(page, api, "users")
    press(page, "Delete guest")
    expect(dialog(page)).to_contain_text("This is you")
    expect(dialog(page)).to_contain_text("There is no other administrator")
    submit(page, "Cancel")
    press(page, "New user")
    dialog(page).get_by_label("Administrator").check()
    expect(dialog(page).get_by_label("Allow everything in /")).not_to_be_checked()
    answer(page, "Create", Name="ops:admin", Password="sécret")
    expect(dialog(page).get_by_role("alert")).to_contain_text("ops:admin")
    submit(page, "Create", Name="anna ")
    press(page, "Delete guest")
    submit(page, "Delete")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    sign_in(page, anna := Api(api.server, "/", "anna", "sécret"), "users")
    press(page, "Grant anna")
    submit(page, "Save", Read=".*")
    assert anna.get("permissions/~/anna")["read"] == ".*"


@pytest.mark.slow
def test_it_says_what_really_happened_or_that_it_is_unknown(page, api, native):
    def lose_the_reply(route):
        # The second is the browser's own repeat, which it makes when a connection closes with no answer.
        route.fetch()
        route.fetch()
        route.abort()

    with native.channel("jobs") as channel:
        channel.bind("topic@a")
        channel.send("hello", "jobs")
        channel.receive(30).reject("no")
    sign_in(page, api, "channel", name="jobs.dead")
    page.locator(".message summary").click()
    api.delete("queues/~/jobs.dead/contents")
    press(page, "Replay")
    expect(toast(page)).to_have_text("Nothing was replayed: that message has gone.")

    visit(page, api, "channel", name="jobs")
    press(page, "Add a binding")
    answer(page, "Bind", From_exchange="topic", Key="a")
    expect(dialog(page)).to_contain_text("The binding exists already.")
    submit(page, "Cancel")

    page.route("**/publish", lose_the_reply)
    press(page, "Send a message")
    answer(page, "Send")
    expect(dialog(page)).to_contain_text("It is not known whether this was done")
    assert api.get("queues/~/jobs")["messages"] == 1


@pytest.mark.slow
def test_a_virtual_host_is_made_filled_from_an_export_and_deleted(page, api, name, tmp_path):
    api.load(queues=[{"name": "jobs"}], policies=[{"name": "cap", "pattern": "^j", "definition": {"max-length": 1}}])
    sign_in(page, api, "vhosts", search=f"{name}-copy")
    press(page, "New virtual host")
    submit(page, "Create", Name=f"{name}-copy", Tags="staging, eu")
    expect(row(page, f"{name}-copy")).to_contain_text("stagingeu")
    press(page, f"Edit {name}-copy")
    submit(page, "Save", Description="For trials")
    expect(row(page, f"{name}-copy")).to_contain_text("For trialsstagingeu")
    copy = Api(api.server, f"{name}-copy")
    copy.load(queues=[{"name": "journal"}])
    for _ in range(3):
        copy.publish("amq.default", "journal")

    visit(page, api, "definitions")
    page.get_by_label("What to export").select_option(api.vhost)
    with page.expect_download() as download:
        press(page, "Download")
    download.value.save_as(file := tmp_path / "export.json")
    page.get_by_label("File").set_input_files(file)
    page.get_by_label("Into").select_option(copy.vhost)
    press(page, "Preview")
    expect(dialog(page)).to_contain_text("channels (1)")
    expect(dialog(page)).to_contain_text("2 messages in journal will be dropped")
    assert copy.names("queues/~") == ["journal"]
    submit(page, "Import")
    assert copy.names("queues/~") == ["jobs", "journal"]

    visit(page, copy, "vhosts", search=copy.vhost)
    press(page, f"Delete {copy.vhost}")
    expect(dialog(page)).to_contain_text("Deletes the channels jobs, journal")
    submit(page, "Delete")
    assert api.request("GET", f"vhosts/{escape(copy.vhost)}").status == 404
