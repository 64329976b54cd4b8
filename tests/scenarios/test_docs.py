"""Holds the manual to the code."""

import argparse
import ast
import re

import pytest
from django.core.management import load_command_class
from django.core.management.base import BaseCommand

import reliable_pubsub
from reliable_pubsub import signals
from reliable_pubsub.broker.scripts import base_key
from reliable_pubsub.conf import Channel, Config
from reliable_pubsub.conf.options import PER_CHANNEL, TOP_LEVEL
from reliable_pubsub.consumer import threads
from reliable_pubsub.consumer.supervising import watchdog
from reliable_pubsub.operations.status import Status
from tests.support.example import ROOT

PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/**/*.md"))]


def page(name):
    [path] = ROOT.glob(f"docs/*/{name}.md")
    return path.read_text()


def source(pattern):
    return "\n".join(path.read_text() for path in (ROOT / "reliable_pubsub").rglob(pattern))


def prose(path):
    return re.sub(r"(?ms)^```.*?^```$", "", path.read_text())


def links(path):
    return re.findall(r"\]\((?!https?:)([^)]+)\)", prose(path))


def anchors(path):
    headings = re.findall(r"(?m)^#+ (.*)", re.sub(r"\]\(.*?\)", "", prose(path)))
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


def undocumented(names, text):
    assert names
    return [name for name in names if not re.search(rf"`{re.escape(name)}[`(]", text)]


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_resolve(path):
    def resolves(link):
        name, _, anchor = link.partition("#")
        target = path.parent / name if name else path
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in links(path) if not resolves(link)] == []


def test_the_readme_lists_every_page():
    pages = {str(path.relative_to(ROOT)) for path in ROOT.glob("docs/**/*.md")}
    assert pages - set(links(ROOT / "README.md")) == set()


def test_the_pages_that_the_code_names_exist():
    named = set(re.findall(r"docs/[\w/-]+\.md", source("*.py")))
    assert named
    assert [each for each in named if not (ROOT / each).exists()] == []


def test_every_make_target_in_the_manual_exists():
    named = {
        t for path in PAGES for t in re.findall(r"(?m)(?:`|^)make ([a-z]+)[` ]", path.read_text())
    }
    assert (
        {"demo", "test"}
        <= named
        <= set(re.findall(r"(?m)^(\w+):", (ROOT / "Makefile").read_text()))
    )


def test_every_setting_is_documented_with_its_default():
    rows = re.findall(r"(?m)^\| `([A-Z_]+)` \| `(.*?)` \|", page("settings"))
    actual = {
        name: getattr(kind, attribute, {})  # CHANNELS and DEFAULTS are no attributes.
        for kind, options in ((Config, TOP_LEVEL), (Channel, PER_CHANNEL))
        for name, (attribute, _) in options.items()
    }
    documented = {name: ast.literal_eval(default) for name, default in rows}
    assert documented == actual


def test_every_system_check_is_documented():
    documented = set(re.findall(r"`([EW]\d{3})`", page("settings")))
    assert documented == set(re.findall(r'[".]([EW]\d{3})"', source("*.py")))


def test_every_public_name_is_documented():
    names = [*reliable_pubsub.__all__, *signals.__all__, *reliable_pubsub.Message.__struct_fields__]
    assert undocumented(names, page("api")) == []


def test_every_status_field_and_exit_code_is_documented():
    assert undocumented(Status.__struct_fields__, page("commands")) == []
    for code in (threads.EXIT_CRASHED, watchdog.EXIT_TIMEOUT):
        assert f"\n| {code} |" in page("commands")


@pytest.mark.parametrize("name", ["run_consumer", "pubsub"])
def test_every_subcommand_and_option_is_documented(name):
    djangos = BaseCommand().create_parser("", "")._option_string_actions

    def spellings(parser, path=""):
        for action in parser._actions:
            if isinstance(action, argparse._SubParsersAction):
                for word, child in action.choices.items():
                    yield [f"`{path}{word} "]
                    yield from spellings(child, f"{path}{word} ")
            elif options := [each for each in action.option_strings if each not in djangos]:
                yield options

    found = list(spellings(load_command_class("reliable_pubsub", name).create_parser("", name)))
    assert len(found) > 5
    assert [each for each in found if not any(word in page("commands") for word in each)] == []


def test_every_redis_key_is_documented():
    in_scripts = set(re.findall(r"\b(?:base|key) \.\. ':(\w+)", source("*.lua"))) | {"stream"}
    cells = " ".join(re.findall(r"(?m)^\| (`:.*?) \|", page("design")))
    assert set(re.findall(r"`:(\w+)", cells)) == in_scripts
    assert f"`{base_key('orders')}:stream`" in page("design")


def test_troubleshooting_quotes_real_messages():
    tables = re.findall(r"(?s)\| It says \|.*?\n\n", page("on-call") + "\n")
    cells = " ".join(re.findall(r"(?m)^\| (.*?) \|", "".join(tables)))
    quotes, code = re.findall(r"`(.*?)`", cells), source("*.py")
    assert len(quotes) > 5
    assert [quote for quote in quotes if quote not in code] == []


def test_the_tour_names_real_functions_in_at_most_twelve_files():
    stops = re.findall(r"(?m)^\| `(\w+/[\w/.]+)` \| (.*?) \|", page("code"))
    assert 5 < len({file for file, _ in stops}) <= 12
    for file, functions in stops:
        text = (ROOT / "reliable_pubsub" / file).read_text()
        for name in re.findall(r"(\w+)`", functions):
            assert re.search(rf"\b{name}\(", text), (file, name)


def test_every_thread_is_documented():
    code = source("*.py")
    names = {*re.findall(r'(?<!class=)"pubsub-(\w+)"', code), *re.findall(r'spawn\("(\w+)"', code)}
    assert names == set(re.findall(r"`pubsub-(\w+)`", page("code")))
