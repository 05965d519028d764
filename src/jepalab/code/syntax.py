"""What a token does in its form, as far as brackets and well-known heads can tell."""

import re
from collections import defaultdict
from collections.abc import Container, Iterator
from functools import cached_property
from importlib.resources import files

from jepalab.code.reader import BRACKETS, CLOSERS, OPENERS, Source

# The names that every namespace has: values and functions, then macros and special forms.
CORE_FUNCTIONS, CORE_MACROS = (
    frozenset(part.split())
    for part in files(__package__).joinpath("core.txt").read_text().split("\n\n")
)
CORE = CORE_FUNCTIONS | CORE_MACROS
TOP = -1  # the parent of a top-level form

_LETS = frozenset(
    "let loop for doseq dotimes if-let when-let if-some when-some when-first with-open".split()
)
# Macros that bind no name among their arguments, or only in a vector.
_PLAIN_MACROS = _LETS | frozenset(
    "if if-not when when-not cond and or do recur throw try -> ->> some-> some->> cond-> cond->>"
    " doto assert is".split()
)
_FUNCTION_MAKERS = frozenset(("fn", "defn", "defn-", "defmacro", "defmethod"))
_LOOKUPS = frozenset(("get", "contains?", "find", "dissoc"))
_THREADS = frozenset(("->", "->>", "some->", "some->>"))
_MAPPERS = frozenset(
    "map mapv mapcat filter filterv remove keep some every? sort-by group-by comp juxt".split()
)
_SYMBOL = re.compile(r"[a-z*][\w*+!?<>='-]*")
REQUIRING = "ns", "require", "use", "refer"
_DEFINING = re.compile(r"def(?!ault|er|in[ei]|lat)")
_KEYS = ":keys", "/keys"
_LONGEST_REQUIRE = 200  # tokens
_LEVELS = 6  # of brackets between a test and the bad input that it passes
_QUOTES = {"'": True, "`": True, "#'": False, "~": False, "~@": False}


def is_plain_symbol(token: str) -> bool:
    """One that could name a local: no class, namespace, gensym or `_`."""
    return _SYMBOL.fullmatch(token) is not None


def without_namespace(token: str) -> str:
    """`port` for `:port`, `::port`, `:http/port` and `http/port`."""
    return token.lstrip(":").rpartition("/")[2]


def destructured_keys(tokens: list[str]) -> Iterator[int]:
    """The places of the names in each `:keys [...]`, found without a tree."""
    for start, token in enumerate(tokens):
        if token.endswith(_KEYS) and tokens[start + 1 : start + 2] == ["["]:
            at = start + 2
            while at < len(tokens) and tokens[at] not in BRACKETS:
                if "^" not in (tokens[at], tokens[at - 1]):
                    yield at
                at += 1


def aliases(tokens: list[str]) -> dict[str, str]:
    """The namespace that each alias in a file stands for."""
    found: dict[str, str] = {}
    for at, token in enumerate(tokens[:-1]):
        if token == ":as":  # in [name ... :as alias], past any `:refer [...]`
            depth, start = 0, at
            while start > max(at - _LONGEST_REQUIRE, 0) and depth >= 0:
                start -= 1
                depth += (tokens[start] in CLOSERS) - (tokens[start] in OPENERS)
            if "." in tokens[start + 1] or start == at - 2:
                found.setdefault(tokens[at + 1], tokens[start + 1])
    return found


class Tree:
    """A file's items by the number of their first token. Metadata and prefixes take no seat."""

    def __init__(self, source: Source) -> None:
        self.tokens = tokens = source.tokens
        self.items: dict[int, list[int]] = defaultdict(list)  # of each bracket
        self.parent, self.seat = [TOP] * len(tokens), [-1] * len(tokens)
        self.end, self.form = list(range(len(tokens))), list(range(len(tokens)))
        self.is_data = [False] * len(tokens)  # quoted, or metadata
        inside, is_data, is_metadata = TOP, False, False
        for at, token in enumerate(tokens):
            if token in CLOSERS:
                if inside != TOP:
                    self.end[inside], inside = at, self.parent[inside]
            elif token in _QUOTES:
                is_data = _QUOTES[token]
                continue
            elif token in ("^", "#^"):
                is_metadata = True
                continue
            elif token != "@" and (token[0] != "#" or token[1:2] in '({"#'):
                self.parent[at], self.is_data[at] = inside, is_data or is_metadata
                self.form[at] = at if inside == TOP else self.form[inside]
                if not is_metadata:
                    self.seat[at] = len(self.items[inside])
                    self.items[inside].append(at)
                if token in OPENERS:
                    self.end[at], inside = len(tokens), at
            is_data = inside != TOP and (
                self.is_data[inside] or self.head(inside) in ("quote", "comment")
            )
            is_metadata = False

    def head(self, at: int) -> str:
        """The first item of the list that starts here, or "" if none does."""
        if at == TOP or self.tokens[at] not in ("(", "#(") or not self.items[at]:
            return ""
        is_conditional = at > 0 and self.tokens[at - 1] in ("#?", "#?@")
        return "" if is_conditional else self.tokens[self.items[at][0]]

    def before(self, at: int) -> str:
        """The first token of the item before this one."""
        seat = self.seat[at]
        return self.tokens[self.items[self.parent[at]][seat - 1]] if seat > 0 else ""

    def span(self, at: int) -> range:
        return range(at, min(self.end[at] + 1, len(self.tokens)))

    def _follows_let(self, at: int) -> bool:
        """As in `(for [x xs :let [...]] ...)`."""
        return re.fullmatch(r":(\w+-)?let", self.before(at)) is not None

    def is_let_vector(self, at: int) -> bool:
        return (
            at != TOP
            and self.tokens[at] == "["
            and (
                self._follows_let(at)
                or (self.seat[at] == 1 and self.head(self.parent[at]) in _LETS)
            )
        )

    @cached_property
    def patterns(self) -> dict[int, int]:
        """For each token that binds or destructures, the vector of bindings or parameters."""
        found: dict[int, int] = {}
        for at, token in enumerate(self.tokens):
            if token == "[" and not self.is_data[at]:
                if self.is_let_vector(at):
                    parts = [x for x in self.items[at][::2] if self.tokens[x][0] != ":"]
                else:
                    parts = self.items[at] if self._is_parameters(at) else []
                found |= dict.fromkeys(self._pattern_tokens(parts), at)
        return found

    def maker(self, vector: int) -> int:
        """The list that a vector of parameters belongs to, past that of one arity among several."""
        parent = self.parent[vector]
        return self.parent[parent] if parent != TOP and self.seat[vector] == 0 else parent

    def _is_parameters(self, at: int) -> bool:
        if self.head(maker := self.maker(at)) not in _FUNCTION_MAKERS:
            return False
        if self.seat[at] == 0:
            return self.tokens[self.parent[at]] == "("
        skipped = 3 if self.head(maker) == "defmethod" else 1
        return at == next((x for x in self.items[maker][skipped:] if self.tokens[x] == "["), None)

    def _pattern_tokens(self, parts: list[int]) -> Iterator[int]:
        parts = parts.copy()
        while parts:
            at = parts.pop()
            if self.tokens[at] not in OPENERS:
                yield at
            elif self.tokens[at] in "[{" and self.before(at) != ":or":
                parts += self.items[at]

    def is_evaluated(self, at: int, functions: Container[str]) -> bool:
        """Whether a symbol is surely looked up here, given the file's own functions."""
        if self.is_data[at] or at in self.patterns:
            return False
        while (parent := self.parent[at]) != TOP and self.tokens[parent] in ("[", "{", "#{"):
            if self.is_let_vector(parent):
                return self.seat[at] % 2 == 1
            at = parent
            if self.tokens[at] == "[" and self.head(self.parent[at]) in _FUNCTION_MAKERS:
                return self.items[self.parent[at]][-1] == at and not self._is_parameters(at)
        if parent == TOP:
            return False
        outer = self.head(around := self.parent[parent])
        # Or else the list may be a method, as `(count [this] ...)` is, or a constant of `case`.
        is_call = outer in _FUNCTION_MAKERS or self.is_let_vector(around)
        is_call |= _evaluates(outer, functions)
        if self.seat[at] == 0:
            return is_call and self.tokens[at] not in OPENERS
        if self.tokens[at] == "[" and not is_call:
            return False
        head = self.head(parent)
        is_result = head in _FUNCTION_MAKERS and self.items[parent][-1] == at
        return is_result or _evaluates(head, functions)

    def is_exempt(self, at: int) -> bool:
        """Whether an odd key is in order here: among a `case`'s synonyms, or where it must fail."""
        parent = self.parent[at]
        if self.head(parent) and self.head(self.parent[parent]) == "case":
            is_last = self.items[self.parent[parent]][-1] == parent
            if self.seat[parent] % 2 == 0 and not is_last:
                return True
        for _ in range(_LEVELS):
            if self.head(parent).startswith("thrown"):
                return True
            parent = parent if parent == TOP else self.parent[parent]
        return False

    def scope(self, at: int) -> range:
        """Where the name that is bound here can be used."""
        vector = self.patterns[at]
        while self.parent[at] != vector:
            at = self.parent[at]
        value = self.items[vector][self.seat[at] : self.seat[at] + 2][-1]
        owner = self.parent[self.parent[vector] if self._follows_let(vector) else vector]
        return range(self.end[value if self.is_let_vector(vector) else vector] + 1, self.end[owner])

    def destructures_key(self, at: int) -> bool:
        """Whether this symbol stands in `:keys [...]`."""
        vector = self.parent[at]
        return vector != TOP and self.before(vector).endswith(_KEYS)

    def reads_key(self, at: int) -> bool:
        """Whether this keyword, or symbol after `:keys`, looks a value up."""
        if self.tokens[at][0] != ":":
            return self.destructures_key(at)
        parent, seat = self.parent[at], self.seat[at]
        if at in self.patterns:
            return True
        if head := self.head(parent):
            if seat == 0:
                return len(self.items[parent]) > 1 or self.head(self.parent[parent]) in _THREADS
            return head in _THREADS or head in _MAPPERS or (head in _LOOKUPS and seat <= 2)
        return parent != TOP and self.head(self.parent[parent]) in ("get-in", "select-keys")

    def definitions(self) -> dict[str, str]:
        """Each name that the file defines or asks for, with the head that does so."""
        found: dict[str, str] = {}
        for at, token in enumerate(self.tokens):
            head = self.head(at).rpartition("/")[2] if token == "(" else ""
            if head in (*REQUIRING, "declare"):
                found = {self.tokens[x]: head for x in self.span(at)[2:]} | found
            elif _DEFINING.match(head) and self.head(at)[0] != ":" and len(self.items[at]) > 1:
                found[name := self.tokens[self.items[at][1]]] = head
                if head in ("defrecord", "deftype"):
                    found |= dict.fromkeys((f"->{name}", f"map->{name}"), "defn")
                if head == "defprotocol":
                    found |= dict.fromkeys(filter(None, map(self.head, self.items[at])), head)
        return found


def _evaluates(head: str, functions: Container[str]) -> bool:
    is_java = re.fullmatch(r"\.-?\w+|[A-Z]\w*(\.|/\w+)", head) is not None
    return (
        head[:1] == ":"
        or is_java
        or head in CORE_FUNCTIONS
        or head in _PLAIN_MACROS
        or head in functions
    )
