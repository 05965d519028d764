"""Trees of arrays: nested dicts and lists."""

from collections.abc import Callable

from jepalab.nn.backend import Array, Tree


def tree_map(function: Callable[..., Array], tree: Tree, *others: Tree) -> Tree:
    """Apply a function to the matching leaves of trees of one shape."""
    return map_with_path(lambda _, *leaves: function(*leaves), tree, *others)


def map_with_path(
    function: Callable[..., Array], tree: Tree, *others: Tree, at: tuple[str, ...] = ()
) -> Tree:
    """As `tree_map`, with the leaf's path, such as `blocks/0/up`, as the first argument."""

    def child(key: str | int) -> Tree:
        branches = (other[key] for other in others)
        return map_with_path(function, tree[key], *branches, at=(*at, str(key)))

    if isinstance(tree, dict):
        return {key: child(key) for key in tree}
    if isinstance(tree, list | tuple):
        build = getattr(tree, "_make", type(tree))  # a named tuple has its own
        return build(child(index) for index in range(len(tree)))
    return function("/".join(at), tree, *others)


def flatten(tree: Tree) -> dict[str, Array]:
    """The leaves by path."""
    leaves: dict[str, Array] = {}
    map_with_path(leaves.__setitem__, tree)
    return leaves
