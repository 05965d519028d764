"""Keys that only one form knows, and that are nearly another key of the project."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rapidfuzz.distance import OSA

from jepalab.code.checking import spelling
from jepalab.code.checking.project import (
    DOUBTFUL,
    LIKELY,
    POSSIBLE,
    SURE,
    File,
    Project,
    Slip,
    names_in,
)
from jepalab.code.checking.spelling import words_of

_FAMILIAR = 3  # uses that make a word one of the project's own
_BESIDE = 8  # tokens on each side
_MESSAGES = {
    "misspelt": "may be a misspelling of",
    "unwritten": "is read but never written; the project writes",
}


class Guess(NamedTuple):
    """At what a key was meant as. The best is the greatest."""

    score: float
    uses: int
    kind: str
    name: str


class KeyChecker:
    """The keywords among `more`, a run's tokens, are others that a typo may be meant as."""

    def __init__(self, project: Project, more: Iterable[str] = ()) -> None:
        self.project = project
        outside = names_in(" ".join(token for token in more if token[0] == ":"))
        self.uses = Counter(dict.fromkeys(outside, 1)) | project.keys
        self.by_stub = defaultdict(list)  # so that a large file of data is not compared pairwise
        for name in self.uses:
            for stub in spelling.stubs(name):
                self.by_stub[stub].append(name)
        self.namespaces: dict[str, Counter[str]] = defaultdict(Counter)  # each one's names
        for file in project.files:
            for at in file.keys:
                space, _, name = file.source.tokens[at].partition("/")
                if name:
                    self.namespaces[space][name] += 1
        self.by_gist = defaultdict(list)
        for name in filter(words_of, project.keys):
            self.by_gist[spelling.gist(name)].append(name)

    def slips(self, file: File) -> Iterator[Slip]:
        yield from self._wrong_namespaces(file)
        for name, places in self._lone_keys(file).items():
            is_read = all(map(file.tree.reads_key, places))
            if len(places) > 1 and not is_read:  # its form agrees with itself
                continue
            if name[0] == "_" or file.tree.is_exempt(places[0]):
                continue
            token = file.source.tokens[at := places[0]]
            around = file.source.tokens[max(at - _BESIDE, 0) : at + _BESIDE]
            beside = names_in(" ".join(x for x in around if x[0] == ":"))
            guesses = [*self._misspellings(name), *self._variants(name, is_read, beside)]
            if guesses:
                score, _, kind, other = max(guesses)
                is_plural = not (is_read or "-" in name) and spelling.is_plural_of(name, other)
                is_open = other not in beside and not (is_plural or spelling.is_coined(name, other))
                if score == DOUBTFUL and is_open and self._fits(file, at, name, other):
                    score = LIKELY
                meant = other.join(token.rsplit(name, 1))
                yield Slip(at, kind, meant, score, f"`{token}` {_MESSAGES[kind]} `{meant}`")

    def _wrong_namespaces(self, file: File) -> Iterator[Slip]:
        """`:dep/root` for `:deps/root`, where no other key has the namespace `dep`."""
        for at in file.keys:
            space, _, name = (token := file.source.tokens[at]).partition("/")
            if name and self.namespaces[space].total() == 1 and not space.startswith("::"):
                near = (x for x in self.namespaces if spelling.is_one_slip_from(space, x))
                if other := next((x for x in near if name in self.namespaces[x]), None):
                    message = f"`{token}` {_MESSAGES['misspelt']} `{other}/{name}`"
                    yield Slip(at, "misspelt", f"{other}/{name}", LIKELY, message)

    def _lone_keys(self, file: File) -> dict[str, list[int]]:
        """The places of keys whose name stands in no other form, comment or string."""
        places, tokens = defaultdict(list), file.source.tokens
        for at in file.keys:
            for name in names_in(tokens[at]):
                if file.names[name] == self.project.names[name] and len(name) > 2:
                    places[name].append(at)
        in_form: dict[int, Counter[str]] = {}
        for name, found in list(places.items()):
            if (form := file.tree.form[found[0]]) not in in_form:
                code = (tokens[at] for at in file.tree.span(form) if '"' not in tokens[at])
                in_form[form] = Counter(names_in(" ".join(code)))
            if in_form[form][name] != file.names[name]:
                del places[name]
        return places

    def _misspellings(self, name: str) -> Iterator[Guess]:
        """A letter or two from another key. Two real words, as `post` and `port`, prove little."""
        for other in {x for stub in spelling.stubs(name) for x in self.by_stub.get(stub, ())}:
            if spelling.is_one_slip_from(name, other) and not name.isupper():
                edits = OSA.distance(name, other)
                ours, theirs = set(words_of(name)), set(words_of(other))
                is_garbled = not all(self._is_word(word, name) for word in ours - theirs)
                is_garbled &= not spelling.is_coined(name, other)
                is_mended = all(self._is_familiar(word) for word in theirs - ours)
                if is_garbled and is_mended and len(name) > 3:
                    score = SURE if edits == 1 else LIKELY
                else:
                    score = DOUBTFUL if self.uses[other] > 1 and edits == 1 else POSSIBLE
                yield Guess(score, self.uses[other], "misspelt", other)

    def _variants(self, name: str, is_read: bool, beside: list[str]) -> Iterator[Guess]:
        """The same words as another key, as in `branch-factor` and `branching-factor`."""
        for other in self.by_gist[spelling.gist(name)]:
            if other == name or (is_read and not self.project.writes_key(other)):
                continue
            pairs = [x for x in zip(words_of(name), words_of(other), strict=True) if x[0] != x[1]]
            if not pairs:  # `max_size` or `max-size?` is often written for another program
                is_likely = is_read and name.islower()  # camel case comes from Java or JSON
            else:  # and so is a plural; one word, such as `reader` or `read`, is too little
                is_plural = any(word.endswith("s") for word in pairs[0])
                is_likely = len(pairs) == 1 < len(words_of(name)) and (is_read or not is_plural)
                is_likely &= name.count("-") == other.count("-")
            # Whoever writes the two side by side means both.
            score = LIKELY if is_likely and other not in beside else DOUBTFUL
            yield Guess(score, self.uses[other], "unwritten" if is_read else "misspelt", other)

    def _fits(self, file: File, at: int, name: str, other: str) -> bool:
        """Whether the other key stands beside the same tokens as this one, twice or more."""
        token, here = other.join(file.source.tokens[at].rsplit(name, 1)), _surroundings(file, at)
        seen = Counter(
            side
            for one in self.project.having(other)
            for place in one.keys
            if one.source.tokens[place] == token
            for side in _surroundings(one, place) & here
        )
        return max(seen.values(), default=0) > 1

    def _is_word(self, word: str, name: str) -> bool:
        """Whether it is English, or used in the project outside this name."""
        return (
            len(word) < 2
            or self.project.words[word] > self.project.names[name]
            or spelling.is_word(word)
            or (word.endswith("s") and self._is_familiar(word[:-1]))
        )

    def _is_familiar(self, word: str) -> bool:
        return self.project.words[word] >= _FAMILIAR or spelling.is_word(word)


def _surroundings(file: File, at: int) -> set[tuple[str, ...]]:
    """Runs of three tokens around a place, where they hold a name."""
    tokens = [*file.source.tokens[max(at - 2, 0) : at], "", *file.source.tokens[at + 1 : at + 3]]
    runs = (tuple(tokens[start : start + 3]) for start in range(3))
    return {run for run in runs if any(x[:1].isalpha() or x[:1] == ":" for x in run)}
