"""Symbols that nothing binds, and locals that are passed over for a shorter name."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from jepalab.code.checking import spelling
from jepalab.code.checking.project import DOUBTFUL, LIKELY, SURE, File, Project, Slip, names_in
from jepalab.code.checking.spelling import words_of
from jepalab.code.syntax import (
    CORE,
    REQUIRING,
    TOP,
    Tree,
    aliases,
    is_plain_symbol,
    without_namespace,
)

Places = dict[str, list[int]]  # of each plain symbol in a form

# Words that tell two states of one thing apart, which are easily taken for each other.
_STATES = frozenset("before after old new prev previous next current updated initial final".split())


def slips(project: Project, file: File) -> Iterator[Slip]:
    if file.path.suffix.lower() == ".edn":  # data, where a symbol refers to nothing
        return
    yield from _undefined_elsewhere(project, file)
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
    locals_ = sorted(bound, key=lambda x: len(bound[x]))
    known = (*locals_, *sorted(file.definitions), *sorted(CORE))
    is_called = file.tree.head(file.tree.parent[places[0]]) == name
    near = _alike(name, known, project.names[name] == len(places), is_called)
    gist = spelling.gist(name)
    near += [x for x in locals_ if _is_shortened(name, x) or spelling.gist(x) == gist]
    if near and not project.defines(name) and _forms_using(project, name) == 1:
        message = f"`{name}` is not defined here; `{near[0]}` is"
        yield Slip(places[0], "undefined", near[0], SURE, message)


def _alike(name: str, known: Sequence[str], is_new: bool, is_called: bool) -> list[str]:
    """For a call, those with a mark more, as `swap!` has; then, for a new name, near spellings."""
    near = [x for x in known if is_called and x.rstrip("!?") == name.rstrip("!?")]
    return near + [x for x in known if is_new and len(x) > 3 and spelling.is_one_slip_from(name, x)]


def _undefined_elsewhere(project: Project, file: File) -> Iterator[Slip]:
    """`db/emty` where `db` is a namespace of the project, whose file has no such name."""
    required = aliases(file.source.tokens)
    for at, token in enumerate(file.source.tokens):
        alias, _, name = token.partition("/")
        homes = project.namespaces.get(required[alias], []) if alias in required else []
        is_absent = homes and all(part not in x.names for x in homes for part in names_in(name)[:1])
        if is_absent and is_plain_symbol(name) and not file.tree.is_data[at]:
            known = [x for one in homes for x, by in one.definitions.items() if by not in REQUIRING]
            if name not in known and not project.defines(name):
                for other in _alike(name, known, is_new=True, is_called=True)[:1]:
                    message = f"`{required[alias]}` defines no `{name}`, but does define `{other}`"
                    yield Slip(at, "undefined", f"{alias}/{other}", SURE, message)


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
            # Several unused names, as in `{:keys [db-before db-after]}`, only show what there is.
            idle = sum(len(x) == 1 and tree.parent[x[0]] == tree.parent[at] for x in bound.values())
            is_listed = idle > 1 and tree.destructures_key(at)
            is_meant = not is_listed and _is_surely_meant(tree, at, other)
            score = LIKELY if is_meant else DOUBTFUL
            line, _ = next(file.source.places([at]))
            message = f"`{other}` may be meant as `{name}`, bound on line {line} and never used"
            yield Slip(uses[0], "unused", name, score, message)
            return


def _is_surely_meant(tree: Tree, at: int, other: str) -> bool:
    """Whether the unused local at this place could stand for `other`, and is no formality."""
    vector = tree.patterns[at]
    # Any other word, as in `num-items` beside `items`, names another sort of thing as a rule.
    is_state = set(words_of(tree.tokens[at])) - set(words_of(other)) <= _STATES
    # The parameters of a callback or a method are the caller's choice.
    is_chosen = tree.is_let_vector(vector) or tree.head(tree.maker(vector)) in ("defn", "defn-")
    return is_state and is_chosen


def _is_shortened(short: str, name: str) -> bool:
    """As `db` is from `db-before` or `db'`. Numbered names are kept apart on purpose."""
    words = words_of(name)
    is_part = set() < set(words_of(short)) < set(words) and not any(map(str.isdigit, words))
    return is_part or (short != name and short == name.rstrip("'*"))
