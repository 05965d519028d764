"""Symbols that nothing binds, and locals that are passed over for a shorter name."""

from collections import defaultdict
from collections.abc import Iterator

from jepalab.code.checking import spelling
from jepalab.code.checking.project import DOUBTFUL, LIKELY, SURE, File, Project, Slip
from jepalab.code.checking.spelling import words_of
from jepalab.code.syntax import (
    CORE,
    TOP,
    Tree,
    is_plain_symbol,
    without_namespace,
)

Places = dict[str, list[int]]  # of each plain symbol in a form

# Words that tell two states of one thing apart, which are easily taken for each other.
_STATES = frozenset("before after old new prev previous next current updated initial final".split())


def slips(project: Project, file: File) -> Iterator[Slip]:
    if file.path.suffix.lower() == ".edn":  # data, where a symbol refers to nothing
        return
    tree = file.tree
    for form in tree.items[TOP]:
        places = _symbols(tree, form)
        bound = {name: at for name, at in places.items() if any(x in tree.patterns for x in at)}
        for name, found in places.items():
            if name not in bound:
                yield from _undefined(project, file, name, found, bound)
            elif len(found) == 1:
                yield from _passed_over(file, name, found[0], bound)


def _symbols(tree: Tree, form: int) -> Places:
    places = defaultdict(list)
    for at in tree.span(form):
        name = without_namespace(tree.tokens[at]) if at in tree.patterns else tree.tokens[at]
        is_name = tree.tokens[at][0] != ":" or tree.destructures_key(at)
        if is_name and is_plain_symbol(name):
            places[name].append(at)
    return places


def _is_free(file: File, places: list[int]) -> bool:
    """Whether a name with these places in a form is surely not bound there."""
    return all(file.tree.is_evaluated(at, file.functions) for at in places)


def _undefined(
    project: Project, file: File, name: str, places: list[int], bound: Places
) -> Iterator[Slip]:
    if name in CORE or name in file.definitions:
        return
    if not _is_free(file, places):
        return
    # Unused locals first: one that is bound for nothing is the likeliest to have been meant.
    locals_, near = sorted(bound, key=lambda x: len(bound[x])), []
    if project.names[name] == len(places):
        known = (*locals_, *sorted(file.definitions), *sorted(CORE))
        near = [x for x in known if len(x) > 3 and spelling.is_one_slip_from(name, x)]
    near += [
        x for x in locals_ if _is_shortened(name, x) or spelling.gist(x) == spelling.gist(name)
    ]
    if near and not project.defines(name) and _forms_using(project, name) == 1:
        message = f"`{name}` is not defined here; `{near[0]}` is"
        yield Slip(places[0], "undefined", near[0], SURE, message)


def _forms_using(project: Project, name: str) -> int:
    """How many take it for a global. If several do, a macro or `:refer :all` supplies it."""
    count = 0
    for file in project.having(name):
        by_form = defaultdict(list)
        for at, token in enumerate(file.source.tokens):
            if token == name:
                by_form[file.tree.form[at]].append(at)
        count += sum(_is_free(file, places) for places in by_form.values())
    return count


def _passed_over(file: File, name: str, at: int, bound: Places) -> Iterator[Slip]:
    """`name` is bound at this place, and never used."""
    tree = file.tree
    if tree.before(at) == ":as":
        return
    scope = tree.scope(at)
    for other, places in bound.items():
        uses = [x for x in places if x in scope]
        if uses and _is_shortened(other, name) and not any(x in tree.patterns for x in uses):
            score = LIKELY if _is_surely_meant(tree, at, other, places) else DOUBTFUL
            line, _ = next(file.source.places([at]))
            message = f"`{other}` may be meant as `{name}`, bound on line {line} and never used"
            yield Slip(uses[0], "unused", name, score, message)
            return


def _is_surely_meant(tree: Tree, at: int, other: str, places: list[int]) -> bool:
    """Whether the unused local at this place could stand for `other`, and is no formality."""
    vector = tree.patterns[at]
    is_state = set(words_of(tree.tokens[at])) - set(words_of(other)) <= _STATES
    if tree.is_let_vector(vector):
        # What is made from `items`, such as `num-items`, is as a rule another sort of thing.
        return is_state or not any(at < x < tree.scope(at).start for x in places)
    # The parameters of a callback or a method are the caller's choice.
    return is_state and tree.head(tree.maker(vector)) in ("defn", "defn-")


def _is_shortened(short: str, name: str) -> bool:
    """As `db` is from `db-before` or `db'`. Numbered names are kept apart on purpose."""
    words = words_of(name)
    is_part = set() < set(words_of(short)) < set(words) and not any(map(str.isdigit, words))
    return is_part or (short != name and short == name.rstrip("'*"))
