"""pubsub publish"""

import os
import re
import sys
from codecs import BOM_UTF8
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from django.core.management.base import CommandError

from ...conf import Channel, get_config
from ...content.bodies import codec, unreadable
from ...content.entries import prepare
from ...message import Outgoing
from ...publishing.publisher import publish, publish_many
from ...telemetry.log import printable
from ..base import PubSubCommand
from .terminal import Options, subcommand

LINE_END = re.compile(r"\r\n?|\n")  # splitlines() would also cut at characters that JSON may hold.
ENCODING_ADVICE = "Save the file as UTF-8, or give its --encoding, such as utf-16 or cp1252."


def register(parent: Any) -> None:
    add = subcommand(parent, "publish", send)
    add("channel")
    add("data", nargs="?", help="One message. Default: a message per line of standard input.")
    add("--file", help="A file with a message per line, or - for standard input.")
    add("--encoding", default="utf-8", help="Of the file or standard input. Default: utf-8.")
    add("--id", help="The id of the one message.")
    add("--header", action="append", default=[], metavar="NAME=VALUE")


def send(command: PubSubCommand, options: Options) -> None:
    """Publish one message, or one for each line of a file. A bad line stops them all."""
    channel = get_config().channel(options["channel"])
    headers = _headers(options["header"])
    data = options["data"]
    if data not in (None, "-"):
        if options["file"]:
            raise CommandError("Give either a message or --file.")
        try:
            value = _parse(channel, os.fsencode(data))
        except UnicodeDecodeError as error:
            raise CommandError(f"The message can't be read: {error.reason}.") from None
        except ValueError as error:
            raise CommandError(printable(f"The message is {error}.")) from error
        command.say(publish(channel.name, value, id=options["id"], headers=headers))
        return
    if options["id"] is not None:
        raise CommandError("--id names one message, so it can't go with a file.")
    text = _read(options["file"] or "-", options["encoding"])
    items = [Outgoing(value, headers=headers) for value in _values(channel, text)]
    command.say(f"Published {len(publish_many(channel.name, items)):,}.")


def _headers(given: list[str]) -> dict[str, str]:
    headers = {}
    for each in given:
        name, equals, value = each.partition("=")
        if not equals:
            raise CommandError(f"A header is NAME=VALUE, not {each!r}.")
        headers[name] = value
    return headers


def _read(name: str, encoding: str) -> str:
    try:
        content = sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
        return content.decode(encoding)
    except (OSError, LookupError) as error:
        raise CommandError(printable(f"The file can't be read: {error}.")) from error
    except UnicodeDecodeError as error:
        number = len(LINE_END.split(error.object[: error.start].decode(encoding, "replace")))
        spot = unreadable.quote(error.object, error.start)
        raise _refusal(number, f"it is not {encoding} text at {spot}. {ENCODING_ADVICE}") from error


def _values(channel: Channel, text: str) -> Iterator[Any]:
    for number, line in enumerate(LINE_END.split(text), 1):
        line = line.removeprefix("\ufeff")  # Joined files have a byte order mark each.
        if "\0" in line:
            raise _refusal(number, f"it holds a NUL character. {ENCODING_ADVICE}")
        if not line.strip():
            continue
        try:
            value = _parse(channel, line.encode())
            prepare(channel, value)
        except ValueError as error:
            raise _refusal(number, str(error)) from error
        yield value


def _refusal(number: int, cause: str) -> CommandError:
    text = f"Line {number} is refused, so nothing was published: {cause.rstrip('.')}."
    return CommandError(printable(text))


def _parse(channel: Channel, raw: bytes) -> Any:
    if channel.format != "json":
        return codec.read_text(raw) if channel.format == "text" else raw
    raw = raw.removeprefix(BOM_UTF8)
    try:
        codec.read_json(raw)
    except (msgspec.DecodeError, RecursionError) as error:
        advice = ". To split an array into lines, use jq -c '.[]'" if raw.strip() == b"[" else ""
        raise ValueError(f"not one JSON value ({error}){advice}") from error
    return msgspec.Raw(raw.strip())  # As written, so that long numbers keep their digits.
