"""Joins a model's like layers under one name, since one by one they would fill a table or a picture."""

from collections import defaultdict
from collections.abc import Sequence

from powerbench.profiler.breakdown import Piece, with_parents

_FEWEST = 3


def folded(pieces: Sequence[Piece]) -> dict[str, str]:
    """Each module's name as it is shown. Numbered siblings with the same forward pass share one, as `layers.0-17`."""
    forward: dict[str, set[tuple[str, str, str]]] = defaultdict(set)
    for piece in pieces:
        for name in with_parents(piece.module):
            own = forward[name]
            if piece.shape.phase == "forward":
                own.add((piece.module.removeprefix(name), piece.shape.operator, piece.shape.shape))
    alike: dict[object, list[int]] = defaultdict(list)
    numbers: dict[str, list[int]] = {}
    for name, work in forward.items():
        parent, _, last = name.rpartition(".")
        if work and last.isdecimal() and len(last) < 10:
            numbers[name] = alike[parent, frozenset(work)]
            numbers[name].append(int(last))
    labels = {name: _label(sorted(each)) for name, each in numbers.items() if len(each) >= _FEWEST}
    return {name: ".".join(labels.get(x, x.rpartition(".")[2]) for x in with_parents(name)) for name in forward}


def _label(numbers: list[int]) -> str:
    is_range = numbers[-1] - numbers[0] == len(numbers) - 1
    return f"{numbers[0]}-{numbers[-1]}" if is_range else ",".join(map(str, numbers))
