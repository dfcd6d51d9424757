"""Tables and progress."""

from redmq_server.cli.terminal import show_table


def test_a_table_aligns_numbers_and_wide_characters(capfd):
    show_table(["name", "ready", "note"], [["注文", 12345, None], ["a", 7, "two words"]])
    assert capfd.readouterr().out == "NAME   READY  NOTE\n注文  12,345\na          7  two words\n"


def test_a_piped_table_keeps_each_row_whole_and_plain(capfd, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setenv("FORCE_COLOR", "1")
    long = "word " * 100 + "end"
    show_table(["name"], [[long], ["[red]:smile:[/nothing]"], ["a\x1b[2J\n\tb"]])
    assert capfd.readouterr().out.splitlines() == ["NAME", long, "[red]:smile:[/nothing]", r"a\x1b[2J\n\tb"]


def test_on_a_terminal_a_users_text_is_neither_markup_nor_escape_codes(redmq, client, name):
    client.send("[blink]\x1b[2J[/blink]", name)
    assert r"[blink]\x1b[2J[/blink]" in redmq.on_terminal("peek", name)


def test_progress_is_drawn_only_on_a_terminal_and_gives_way_to_the_summary(redmq, name, tmp_path):
    (tmp_path / "lines").write_text("a\nb\n")
    with (tmp_path / "lines").open() as lines:
        shown = redmq.on_terminal("send", name, stdin=lines)
    drawn, _, summary = shown.rpartition("\x1b[2K")
    assert "Sent 2 messages" in drawn and summary == "Sent 2 messages.\n"
    assert redmq("send", name, stdin=b"c\n").stderr == "Sent 1 message.\n"
