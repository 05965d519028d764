"""Edits to real Clojure for the benchmarks: plausible slips, and disguised copies of forms."""

import re
import string

from jepalab.code import reader

BINDERS = {"let", "loop", "for", "doseq", "if-let", "when-let", "dotimes", "with-open"}
TAKERS = {"defn", "defn-", "fn", "defmacro", "defmethod"}
_PAIRS = "+ -,* /,< >,<= >=,inc dec,min max,and or,first last,"
_PAIRS += "= not=,map filter,when when-not,assoc dissoc"
SWAPS = {a: b for pair in _PAIRS.split(",") for a, b in (pair.split(), pair.split()[::-1])}


def tree(tokens):
    """Nested lists of token numbers; a list starts with its opening bracket's."""
    stack = [[]]
    for number, token in enumerate(tokens):
        if token in reader.OPENERS:
            stack[-1].append([number])
            stack.append(stack[-1][-1])
        elif token not in reader.CLOSERS:
            stack[-1].append(number)
        elif len(stack) > 1:
            stack.pop()
    return stack[0]


def local_uses(tokens):
    """Each use of a local, by token number, with the locals in scope there."""
    uses = {}

    def names(item):
        if isinstance(item, list):
            return {name for part in item[1:] for name in names(part)}
        return set(re.findall(r"^[a-z][^./]*$", tokens[item])) - {"nil", "true", "false"}

    def visit(item, scope):
        if not isinstance(item, list):
            if tokens[item] in scope:
                uses[item] = scope
            return
        items = [x for x in item[1:] if isinstance(x, list) or tokens[x] != "^"]
        head = tokens[items[0]] if items and not isinstance(items[0], list) else ""
        vector = next((x for x in items if isinstance(x, list) and tokens[x[0]] == "["), None)
        if vector and head in BINDERS:
            if any(not isinstance(x, list) and tokens[x] == "^" for x in vector):
                return
            for pattern, value in zip(vector[1::2], vector[2::2], strict=False):
                visit(value, scope)
                scope = scope | names(pattern)
        elif vector and (head in TAKERS or (vector is items[0] and tokens[item[0]] == "(")):
            scope = scope | names(vector)
        else:
            vector = None
        for part in items:
            if part is not vector:
                visit(part, scope)

    for form in tree(tokens):
        visit(form, frozenset())
    return uses


def slips(form, rng):
    """For each kind of slip that the form allows, a token's number and what it becomes."""

    def pick(options):
        return options[rng.integers(len(options))]

    found = {}
    if uses := [(at, scope) for at, scope in local_uses(form).items() if len(scope) > 1]:
        at, scope = pick(uses)
        found["wrong local"] = at, pick(sorted(scope - {form[at]}))
    if words := [at for at, token in enumerate(form) if re.fullmatch(r":[a-z-]{4,}", token)]:
        word = form[at := pick(words)]
        i, letter = rng.integers(1, len(word)), pick(string.ascii_lowercase)
        this, after = word[i], word[i + 1 : i + 2]
        edits = after, after + this, letter + after, this + this + after, this + letter + after
        if (typo := word[:i] + pick(edits) + word[i + 2 :]) != word:
            found["misspelt keyword"] = at, typo
    if heads := [at for at in range(1, len(form)) if form[at - 1] == "(" and form[at] in SWAPS]:
        found["swapped operator"] = (at := pick(heads)), SWAPS[form[at]]
    return found


def typos(form, rng):
    """As `slips`, for the slips in names that people make."""
    found = {kind: x for kind, x in slips(form, rng).items() if kind == "misspelt keyword"}
    keys = [(at, x) for at, x in enumerate(form) if re.fullmatch(r":[a-z]+(-[a-z]+)+", x)]
    choices = {
        "key with another ending": [
            (at, new)
            for at, key in keys
            if (new := re.sub(r"(?<=[a-z]{3})(ing|ed|er|s)\b", "", key, count=1)) != key
        ],
        "key with _ for -": [(at, key.replace("-", "_")) for at, key in keys],
        "shortened local": [
            (at, form[at].split("-")[rng.choice([0, -1])])
            for at in local_uses(form)
            if re.fullmatch(r"[a-z]+(-[a-z]+)+", form[at])
        ],
    }
    return found | {kind: x[rng.integers(len(x))] for kind, x in choices.items() if x}


def plant(documents, folder, rng, slips=slips, share=1 / 8):
    """Copies of the files with a slip in a share of their forms; and the slips by place."""
    planted = {}
    folder.mkdir(parents=True)
    for number, one in enumerate(documents):
        source, edits = one.source, []
        for start, form in zip(source.forms, source.form_tokens(), strict=True):
            if rng.random() < share and (options := slips(form, rng)):
                kind = rng.choice(sorted(options))
                edits.append((start + options[kind][0], options[kind][1], str(kind)))
        text = source.text
        for index, new, _ in reversed(edits):
            at = source.offsets[index]
            text = text[:at] + new + text[at + len(source.tokens[index]) :]
        (path := folder / f"{number}{one.path.suffix}").write_text(text)
        places = reader.read(text).places([index for index, _, _ in edits])
        planted |= {(str(path), *place): edit[2] for place, edit in zip(places, edits, strict=True)}
    return planted


def disguise(form, rng):
    """The form with its locals renamed and one small edit; None if it has no locals."""
    locals_ = sorted({form[at] for at in local_uses(form)})
    if not locals_:
        return None
    new = {name: "".join(rng.choice(list(string.ascii_lowercase), 5)) for name in locals_}
    copy = [new.get(token, token) for token in form]
    atoms = [at for at, token in enumerate(copy) if re.match(r"[\w:]", token) and at > 1]
    at = rng.choice(atoms)
    copy[at : at + 1] = [[], ["other"], [copy[at], "1"], ["(", "identity", copy[at], ")"]][
        rng.integers(4)
    ]
    return copy
