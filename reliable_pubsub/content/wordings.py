"""
An error's wording: its text, less the ids and other values that vary from message to message.

In doubt a word stays. That splits one problem into several rows, whereas the opposite mistake
would have an operator replay messages that were not meant.
"""

import re
from collections.abc import Sequence
from functools import cached_property
from http import HTTPStatus

BLANK = "…"
LONGEST = 500  # Characters of each error that count.

_WORD = re.compile(r"\w+(?:[-.@+:]\w+)*", re.ASCII)
_QUOTED = re.compile(r"""(?<!\w)(['"])([^'"\n]+)\1""")
_DIGITS = re.compile(r"\d+", re.ASCII)
_CODE = re.compile(r"\w{1,6}")
_MEASURE_OR_LONG_NUMBER = re.compile(r"\d[.:]\d|\d{4}")
_SHORTEST_ID = 8
_BEFORE_A_CODE = {"answered", "code", "errno", "error", "exit", "http", "signal", "status", "wait"}
_HTTP_ERRORS = {str(status.value) for status in HTTPStatus if status >= 400}


class Values:
    """What a message itself holds. An error that repeats some of it names that message."""

    def __init__(self, *texts: str) -> None:
        self._text = " ".join(texts)

    @cached_property
    def _words(self) -> set[str]:
        return set(re.findall(r"\w+", self._text))

    def has_number(self, word: str) -> bool:
        return word in self._words or self._words.issuperset(_DIGITS.findall(word))

    def has_string(self, text: str) -> bool:
        return self._text.count(f'"{text}"') > self._text.count(f'"{text}":')  # Not as a field.


def wording_of(errors: Sequence[str], values: Values | None = None) -> str:
    """Word a chain of errors, of which the decisive one comes first."""
    first, *others = dict.fromkeys(_blanked(error, values or Values()) for error in errors)
    others = [each for each in others if each not in first]
    return f"{first} (with {'; '.join(others)})" if others else first


def _blanked(error: str, values: Values) -> str:
    kind, colon, text = error.partition(": ")
    if not colon or " " in kind:
        kind, colon, text = "", "", error
    if len(text) > LONGEST:
        text = (
            f"{text[: LONGEST // 2].rpartition(' ')[0]} {BLANK} "
            + (text[-LONGEST // 2 :].partition(" ")[2])
        )
    previous = ""

    def blank_string(found: re.Match[str]) -> str:
        return f"{found[1]}{BLANK}{found[1]}" if values.has_string(found[2]) else found[0]

    def blank_word(found: re.Match[str]) -> str:
        nonlocal previous
        is_value, previous = _is_value(found[0], previous, values), found[0].lower()
        return BLANK if is_value else found[0]

    return kind + colon + _WORD.sub(blank_word, _QUOTED.sub(blank_string, text))


def _is_value(word: str, previous: str, values: Values) -> bool:
    if "@" in word:
        return True
    if word.isalpha() or not _DIGITS.search(word):
        return False
    if word in _HTTP_ERRORS or (previous in _BEFORE_A_CODE and _CODE.fullmatch(word)):
        return False
    looks_like_one = len(word) >= _SHORTEST_ID or _MEASURE_OR_LONG_NUMBER.search(word)
    return bool(looks_like_one) or values.has_number(word)
