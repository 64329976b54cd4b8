"""pubsub publish, pubsub tail"""

import contextlib
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from django.core.management.base import CommandError

from ...conf import Channel, get_config
from ...entries import prepare
from ...exceptions import InvalidMessage
from ...log import printable
from ...message import Outgoing
from ...operations.tail import tail
from ...publisher import publish, publish_many
from ..base import PubSubCommand, whole_number
from .terminal import Options, body_text, subcommand


def register(parent: Any) -> None:
    add = subcommand(parent, "publish", send)
    add("channel")
    add("data", nargs="?", help="One message. Default: a message per line of standard input.")
    add("--file", help="A UTF-8 file with a message per line, or - for standard input.")
    add("--id", help="The id of the one message.")
    add("--header", action="append", default=[], metavar="NAME=VALUE")

    add = subcommand(parent, "tail", follow)
    add("channel")
    add(
        "-n",
        "--last",
        type=whole_number(0, 10**9),
        default=10,
        help="Start with so many kept ones.",
    )
    add("--no-follow", action="store_true", help="Exit after those.")
    add("--json", action="store_true", help="Print JSON Lines.")


def send(command: PubSubCommand, options: Options) -> None:
    """Publish one message, or one for each line of a file. A bad line stops them all."""
    channel, data = get_config().channel(options["channel"]), options["data"]
    if bad := [each for each in options["header"] if "=" not in each]:
        raise CommandError(f"A header is NAME=VALUE, not {bad[0]!r}.")
    headers = dict(each.split("=", 1) for each in options["header"])
    if data not in (None, "-"):
        if options["file"]:
            raise CommandError("Give either a message or --file.")
        try:
            value = _parse(channel, os.fsencode(data))
        except ValueError as error:
            raise CommandError(printable(f"The message is {error}.")) from error
        command.say(publish(channel.name, value, id=options["id"], headers=headers))
        return
    if options["id"]:
        raise CommandError("--id names one message, so it can't go with a file.")
    items = [Outgoing(value, headers=headers) for value in _read(channel, options["file"] or "-")]
    command.say(f"Published {len(publish_many(channel.name, items)):,}.")


def _read(channel: Channel, name: str) -> Iterator[Any]:
    try:
        content = sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
    except OSError as error:
        raise CommandError(printable(f"The file can't be read: {error}.")) from error
    for number, line in enumerate(content.splitlines(), 1):
        try:
            if text := _text(line):
                value = _parse(channel, text.encode())
                prepare(channel, value)
                yield value
        except (ValueError, InvalidMessage) as error:
            problem = (
                f"Line {number} is refused, so nothing was published: {str(error).rstrip('.')}."
            )
            raise CommandError(printable(problem)) from error


def _text(line: bytes) -> str:
    """Return the line without a byte order mark, or nothing if it is blank."""
    try:
        text = line.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise ValueError("not UTF-8 text; save the file as UTF-8")
    return text if text.strip() else ""


def _parse(channel: Channel, raw: bytes) -> Any:
    if channel.format != "json":
        return raw.decode() if channel.format == "text" else raw
    try:
        msgspec.json.decode(raw)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"not one JSON value ({error})") from error
    return msgspec.Raw(raw.strip())  # As written, so that long numbers keep their digits.


def follow(command: PubSubCommand, options: Options) -> None:
    """Print a channel's messages as they come. No group loses any."""
    channel = get_config().channel(options["channel"])
    with contextlib.suppress(KeyboardInterrupt, BrokenPipeError):
        for each in tail(channel, options["last"], not options["no_follow"]):
            when, body = each.published_at.isoformat(timespec="milliseconds"), body_text(each.body)
            fields = {"id": each.id, "published_at": when, "headers": each.headers, "body": body}
            command.say(json.dumps(fields) if options["json"] else f"{when}  {each.id}  {body}")
