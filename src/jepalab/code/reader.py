"""Clojure text to tokens. Nothing is evaluated, and unbalanced code still gives tokens."""

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

from jepalab.arguments import checked
from jepalab.folders import AnyPath, read_text

OPENERS = frozenset(("(", "[", "{", "#(", "#{"))
CLOSERS = frozenset(")]}")
BRACKETS = OPENERS | CLOSERS
LONG_STRING = (
    24  # bytes, with the quotes. All that a model is told of a string is if it has so many
)

NAME = r"""[^\s,()\[\]{}";@^`~\\]"""  # a character of one
_TOKEN = re.compile(
    rf"""(?: [\s,\ufeff]+ | (?: ; | \#! ) [^\r\n]* )*+
    (?: ( [()\[\]{{}}'@^`]
        | \#?" (?: [^"\\]+ | \\[\s\S]? )*+ "?      # string or regex, closed or not
        | \\ [\s\S]? {NAME}*                      # character
        | ~@? | \#\?@? | \#[({{_'=^]
        | {NAME}+                                 # symbol, keyword, number, tag
    ) | \Z )""",
    re.VERBOSE,
)


class Source:
    """The tokens of a text, without comments and without forms discarded by `#_`."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens: list[str] = _TOKEN.findall(text)
        while self.tokens and not self.tokens[-1]:
            self.tokens.pop()
        self._kept: list[int] | None = None
        if "#_" in text and "#_" in self.tokens:
            self._kept, self.forms = _parse(self.tokens)
            self.tokens = [self.tokens[index] for index in self._kept]

    @cached_property
    def forms(self) -> list[int]:
        """The token at which each top-level form starts."""
        return _parse(self.tokens)[1]

    @cached_property
    def offsets(self) -> list[int]:
        offsets = [match.start(1) for match in _TOKEN.finditer(self.text)]
        return offsets if self._kept is None else [offsets[index] for index in self._kept]

    @property
    def ends_in_string(self) -> bool:
        """Then a quote is astray, and what was meant as strings may have been read as code."""
        last = self.tokens[-1] if self.tokens else ""
        return is_string(last) and not re.fullmatch(r'#?"(?:[^"\\]|\\[\s\S])*+"', last)

    def form_tokens(self) -> list[list[str]]:
        return [self.tokens[a:b] for a, b in pairwise([*self.forms, len(self.tokens)])]

    def places(self, indices: list[int] | range) -> Iterator[tuple[int, int]]:
        """Line and column, both from 1, of the tokens at ascending indices."""
        line, line_start, seen = 1, 0, 0
        for index in indices:
            offset = self.offsets[index]
            if breaks := self.text.count("\n", seen, offset):
                line, line_start = line + breaks, self.text.rindex("\n", seen, offset) + 1
            seen = offset
            yield line, offset - line_start + 1


def read(text: str) -> Source:
    return Source(text)


def is_string(token: str) -> bool:
    """A regex counts too."""
    return token.startswith(('"', '#"'))


def stand_in(string: str, name: str = "") -> str:
    """A string that is long if this one is, and has nothing else of it."""
    is_long = len(string[:LONG_STRING].encode(errors="replace")) >= LONG_STRING
    return f'"{name}'.ljust(LONG_STRING * is_long, ".") + '"'


def without_strings(source: Source) -> Source:
    """With its strings numbered, since one may be a password. Equal strings stay equal."""
    strings = filter(is_string, dict.fromkeys(source.tokens))
    names = {string: stand_in(string, f"#{number}") for number, string in enumerate(strings)}
    return Source(" ".join(map(names.get, source.tokens, source.tokens, strict=True)))


def is_stand_in(token: str) -> bool:
    return re.fullmatch(r'"#\d+\.*"', token) is not None


def _parse(tokens: list[str]) -> tuple[list[int], list[int]]:
    """The tokens that no `#_` discards, and where among those each top-level form starts."""
    kept: list[int] = []
    forms: list[int] = []
    # What is under way, innermost last: a bracket, or a prefix once for each form it still needs.
    pending: list[str] = []
    discards = 0
    in_form = False
    for index, token in enumerate(tokens):
        if token in CLOSERS:
            while pending and pending[-1] not in OPENERS:  # prefixes left with no form
                discards -= pending.pop() == "#_"
        if token == "#_":
            discards += 1
        elif not discards:
            if not in_form and (token not in CLOSERS or not forms):
                forms.append(len(kept))
            in_form = True
            kept.append(index)
        if token in OPENERS or token in ("'", "`", "~", "~@", "@"):
            pending.append(token)
        elif token in ("^", "#^"):
            pending += [token, "metadata"]
        elif token[0] == "#" and not token.startswith(('#"', "##")):
            pending.append(token)
        else:
            if token in CLOSERS and pending:
                pending.pop()
            # A form has ended, and with it the prefixes that waited for it.
            while pending and pending[-1] not in OPENERS:
                prefix = pending.pop()
                discards -= prefix == "#_"
                if prefix in ("#_", "metadata"):
                    break
            in_form = in_form and bool(pending)
    return kept, forms


@checked
def tokens(path: AnyPath) -> list[dict[str, Any]]:
    """What the reader sees in a file: each token's text, line and column."""
    source = read(read_text(Path(path)))
    places = source.places(range(len(source.tokens)))
    return [
        {"text": text, "line": line, "column": column}
        for text, (line, column) in zip(source.tokens, places, strict=True)
    ]


def write(tokens: list[str]) -> str:
    """Tokens spaced as people type them."""
    text = ""
    for before, token in zip(["(", *tokens], tokens, strict=False):
        tight = before in OPENERS or token in CLOSERS or before in ("'", "`", "~@", "@", "^", "#'")
        text += token if tight else " " + token
    return text
