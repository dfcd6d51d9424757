"""Frames as lines of text, less what may differ between runs and between brokers: times, made-up names and prose."""

import re
import zlib
from pathlib import Path

from redmq_server.model.amqp.fields import decode_value, split_array, split_table
from redmq_server.model.amqp.properties import split_properties

EXPECTED = Path(__file__).parent / "expected"
MADE_UP = re.compile(r"(amq\.gen-|amq\.ctag-|amq\.rabbitmq\.reply-to\.)[\w+/=.-]+")


def show_fields(fields):
    return "".join(f" {name}" if value is True else f" {name}={value!r}" for name, value in fields.items() if value)


def show_value(value):
    """A table's value with its type letter, since clients in typed languages depend on it."""
    letter = value[:1].decode()
    if letter == "F":
        return show_table(value[5:])
    if letter == "A":
        return f"[{', '.join(map(show_value, split_array(value[5:])))}]"
    return "T" if letter == "T" else f"{letter}:{decode_value(value, 0)!r}"


def show_table(table):
    # RabbitMQ has these from 3.13 on, and the one that is compared with is older.
    fields = sorted(field for field in split_table(table) if not field[0].startswith(b"x-last-death-"))
    return "{" + ", ".join(f"{name.decode()}={show_value(value)}" for name, value in fields) + "}"


def show_event(event):
    fields = event.fields
    if event.name.endswith(".close"):
        reason = fields["reply_text"].partition(" ")[0]
        return f"{event.name} {fields['reply_code']} {reason} {fields['class_id']}.{fields['method_id']}"
    line = event.name + show_fields(fields)
    if event.body is not None:
        for name, value in split_properties(event.properties).items():
            line += f" {name}={show_table(value) if name == 'headers' else repr(value)}"
        body = event.body
        line += f" {body!r}" if len(body) < 40 else f" <{len(body)} bytes, crc {zlib.crc32(body):x}>"
    return line


def read_expected(group):
    """The lines that RabbitMQ gave for each scenario of a group."""
    sections = (EXPECTED / f"{group}.txt").read_text().split("## ")[1:]
    return {name: lines for name, *lines in (section.strip().split("\n") for section in sections)}


def write_expected(group, transcripts):
    text = "\n".join("\n".join([f"## {name}", *lines, ""]) for name, lines in transcripts.items())
    (EXPECTED / f"{group}.txt").write_text(text)
