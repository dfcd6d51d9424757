"""`--config`: a TOML file with the options' names. It gives defaults, so the environment and the command line win."""

import difflib
import tomllib
from pathlib import Path
from typing import Any

import click


def read_config(path: Path, options: dict[str, click.Option]) -> dict[str, Any]:
    """Values as they would be typed, by parameter. `options` are by their names in the file."""
    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise click.UsageError(f"{path} is not UTF-8, as TOML must be.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise click.UsageError(f"{path} is not valid TOML: {error}.") from None
    values: dict[str, Any] = {}
    for key, value in document.items():
        try:
            option = _option(key, value, options)
            if option.name in values:
                raise ValueError("is there twice")
            values[str(option.name)] = _as_typed(option, value, path.absolute().parent)
        except ValueError as error:
            raise click.UsageError(f"In {path}, {key!r} {error}") from None
    return values


def _option(key: str, value: Any, options: dict[str, click.Option]) -> click.Option:
    if isinstance(value, dict):
        raise ValueError("is a table. The file has none: each option is a key at the top, such as tls-cert.")
    if option := options.get(key.replace("_", "-")):
        return option
    near = difflib.get_close_matches(key.lower().replace("_", "-").strip("-").removeprefix("redmq-"), options, 1)
    advice = f"Did you mean {near[0]!r}?" if near else "`redmq serve --help` lists them."
    raise ValueError(f"is not an option. {advice}")


def _as_typed(option: click.Option, value: Any, folder: Path) -> Any:
    if option.is_flag:
        if not isinstance(value, bool):
            raise ValueError("must be true or false, with no quotes.")
        return value
    if option.multiple:
        return [_text(option, each, folder) for each in (value if isinstance(value, list) else [value])]
    return _text(option, value, folder)


def _text(option: click.Option, value: Any, folder: Path) -> str:
    if type(value) not in (str, int, float):
        raise ValueError(f"must be {'a list of text' if option.multiple else 'text or a number'}.")
    text = str(value)
    if not text.strip():
        raise ValueError("is empty. Leave the key out for the default.")
    if not text.isprintable():
        raise ValueError("holds a control character. Put text with backslashes in single quotes.")
    is_path = isinstance(option.type, click.Path) or (option.name == "archive" and "://" not in text)
    return str(folder / Path(text).expanduser()) if is_path else text
