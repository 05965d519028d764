"""Every token of a project as a number, with what its spelling tells."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jepalab.code import reader
from jepalab.code.vocabulary import Ids
from jepalab.cpu.compiling import inner, kernel

# The first two hold a space, so no token is spelled like them.
RESERVED = ("no token", "the hole", "(", "#(", "[", "{", "#{", ")", "]", "}")
EDGE, HOLE, LIST, LAMBDA, VECTOR, MAP, SET, FIRST_CLOSER = range(8)
FIRST_ATOM = len(RESERVED)

# A token too rare to have an embedding of its own is read as its kind.
KINDS = 22
(
    STRING, LONG_STRING, NUMBER, CHARACTER, MARK, KEYWORD, FULL_KEYWORD, METHOD, CONSTRUCTOR,
    STATIC, QUALIFIED, CLASS, DOTTED, QUESTION, COMMAND, GENSYM, EARMUFFED, ARGUMENT, OPERATOR,
    LETTER, WORD, PHRASE,
) = range(FIRST_ATOM, FIRST_ATOM + KINDS)  # fmt: skip
FIRST_WORD = FIRST_ATOM + KINDS
MAX_WORDS = 1024
_LONG = reader.LONG_STRING


class Traits(NamedTuple):
    """By token number."""

    word: NDArray[np.int16]  # its row in the model's embedding: its own, or its kind's
    kind: NDArray[np.uint8]
    stem: NDArray[np.int64]  # a hash of the letters after any slash: :user/max-size is maxsize
    trigrams: NDArray[np.int64]  # one bit for each three of those letters
    shared: Ids  # what it counts as across files: itself, or HOLE for a string


class Lexicon:
    """The first `known` tokens after the reserved ones have embeddings of their own.

    With `reads_strings`, which only the first runs and workspaces have, a string is a token like
    any other. Without, the model is told whether it is long and where else its file has it.
    """

    def __init__(self, tokens: Sequence[str], known: int, reads_strings: bool = False) -> None:
        self.tokens, self.known, self.reads_strings = list(tokens), known, reads_strings
        self._numbers = {token: number for number, token in enumerate(self.tokens)}
        self._traits = _spell([])

    @classmethod
    def of(cls, files: Iterable[Sequence[str]]) -> Lexicon:
        """Only tokens that several files share get embeddings; others would be learned by heart."""
        spread = Counter(token for file in files for token in set(file).difference(RESERVED))
        strings = list(filter(reader.is_string, spread))
        reads_strings = not all(map(reader.is_stand_in, strings))
        if not reads_strings:  # files share nothing but the numbers
            dict.update(spread, dict.fromkeys(strings, 0))
        tokens = sorted(spread, key=lambda token: (-spread[token], token))
        shared = sum(count >= 4 for count in spread.values())
        return cls([*RESERVED, *tokens], min(shared, MAX_WORDS - FIRST_WORD), reads_strings)

    @property
    def words(self) -> int:
        return FIRST_WORD + self.known

    def kinds(self) -> Ids:
        """For each word, the word that stands for its kind."""
        own = self.traits().kind[FIRST_ATOM:][: self.known]
        return np.append(np.arange(FIRST_WORD), own).astype(np.int32)

    def copy(self) -> Lexicon:
        twin = Lexicon(self.tokens, self.known, self.reads_strings)
        twin._traits = self.traits()
        return twin

    def encode(self, tokens: Sequence[str]) -> Ids:
        """New tokens are added."""
        for token in dict.fromkeys(tokens):
            if token not in self._numbers:
                self._numbers[token] = len(self.tokens)
                self.tokens.append(token)
        return np.fromiter(map(self._numbers.__getitem__, tokens), np.int32, len(tokens))

    def traits(self) -> Traits:
        done = len(self._traits.word)
        if done < len(self.tokens):
            new = _spell(self.tokens[done:], done, self.reads_strings)
            self._traits = Traits._make(np.append(self._traits[i], new[i]) for i in range(len(new)))
            self._traits.word[:FIRST_ATOM] = self._traits.kind[:FIRST_ATOM] = range(FIRST_ATOM)
            self._traits.word[FIRST_ATOM:][: self.known] = range(FIRST_WORD, self.words)
        return self._traits


def _spell(tokens: list[str], first: int = 0, reads_strings: bool = False) -> Traits:
    """`first` is the number of the first token."""
    shared = np.arange(first, first + len(tokens), dtype=np.int32)
    for at, token in enumerate(() if reads_strings else tokens):
        if reader.is_string(token):
            tokens[at], shared[at] = reader.stand_in(token), HOLE
    spelled = [token[:60].encode(errors="replace") for token in tokens]
    edges = np.cumsum([0, *map(len, spelled)])
    kind, (stem, trigrams) = np.empty(len(tokens), np.uint8), np.empty((2, len(tokens)), np.int64)
    _read_spellings(np.frombuffer(b"".join(spelled), np.uint8), edges, kind, stem, trigrams)
    return Traits(kind.astype(np.int16), kind, stem, trigrams, shared)


@kernel
def _read_spellings(letters: Any, edges: Any, kind: Any, stem: Any, trigrams: Any) -> None:
    for number in range(len(kind)):
        token = letters[edges[number] : edges[number + 1]]
        kind[number] = _kind(token)
        hashed = recent = bits = 0
        for byte in token:
            if byte == ord("/") and len(token) > 1 and token[0] != ord('"'):
                hashed = recent = bits = 0
            elif 97 <= byte | 32 <= 122 or 48 <= byte <= 57 or byte > 127:
                hashed = (hashed * 1_000_003 + (byte | 32)) & (2**40 - 1)
                recent = (recent << 8 | byte | 32) & 0xFFFFFF
                if recent > 0xFF:
                    bits |= 1 << (recent * 2654435761 >> 20) % 63
        stem[number], trigrams[number] = hashed, bits


@inner
def _kind(token: Any) -> int:
    first, second, last = token[0], token[min(1, len(token) - 1)], token[-1]
    slash = dot = dash = letter = False
    for at, byte in enumerate(token):
        slash |= at > 0 and byte == ord("/")
        dot |= at > 0 and byte == ord(".")
        dash |= byte == ord("-")
        letter |= 97 <= byte | 32 <= 122 or byte > 127
    if (last == ord('"') and first != ord("\\")) or first == ord('"'):
        return STRING if len(token) < _LONG else LONG_STRING
    if 48 <= first <= 57 or (first in (ord("-"), ord("+")) and 48 <= second <= 57):
        return NUMBER
    if first == ord("\\"):
        return CHARACTER
    if first in (ord("#"), ord("'"), ord("`"), ord("~"), ord("@"), ord("^")):
        return MARK
    if first == ord(":"):
        return FULL_KEYWORD if slash or second == ord(":") else KEYWORD
    if first == ord("%"):
        return ARGUMENT
    if not letter:
        return OPERATOR
    if first == ord("."):
        return METHOD
    if last == ord("."):
        return CONSTRUCTOR
    if slash:
        return STATIC if first <= ord("Z") else QUALIFIED
    if ord("A") <= first <= ord("Z"):
        return CLASS
    if dot:
        return DOTTED
    for ending, kind in ((63, QUESTION), (33, COMMAND), (35, GENSYM), (42, EARMUFFED)):  # ? ! # *
        if last == ending:
            return kind
    return LETTER if len(token) < 3 else PHRASE if dash else WORD
