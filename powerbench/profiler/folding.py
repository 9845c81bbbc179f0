"""Joins a model's like layers under one name, since one by one they would fill a table or a picture."""

from collections import defaultdict
from collections.abc import Sequence

from powerbench.profiler.breakdown import ModuleCalls, with_parents

_FEWEST_TO_FOLD = 3
_MOST_DIGITS = 9
_ForwardPass = set[tuple[str, str, str]]
"""The calls inside a module, each as its path below that module, its operator and its shape."""


def folded_names(pieces: Sequence[ModuleCalls]) -> dict[str, str]:
    """Return the name to show for each module. Numbered siblings with one forward pass share one, as `layers.0-17`."""
    forward_passes = _forward_passes(pieces)
    numbers_of_alike: dict[object, list[int]] = defaultdict(list)
    likeness_of = {}
    for name, forward_pass in forward_passes.items():
        parent, _, last = name.rpartition(".")
        if forward_pass and last.isdecimal() and len(last) <= _MOST_DIGITS:
            likeness_of[name] = parent, frozenset(forward_pass)
            numbers_of_alike[likeness_of[name]].append(int(last))
    last_parts = {name: name.rpartition(".")[2] for name in forward_passes}
    for name, likeness in likeness_of.items():
        if len(numbers_of_alike[likeness]) >= _FEWEST_TO_FOLD:
            last_parts[name] = _range_label(sorted(numbers_of_alike[likeness]))
    return {name: ".".join(last_parts[holder] for holder in with_parents(name)) for name in forward_passes}


def _forward_passes(pieces: Sequence[ModuleCalls]) -> dict[str, _ForwardPass]:
    """Return, for every module and each that holds it, the calls that its forward pass makes."""
    forward_passes: dict[str, _ForwardPass] = {}
    for piece in pieces:
        for name in with_parents(piece.module):
            forward_pass = forward_passes.setdefault(name, set())
            if piece.shape.phase == "forward":
                forward_pass.add((piece.module.removeprefix(name), piece.shape.operator, piece.shape.shape))
    return forward_passes


def _range_label(numbers: list[int]) -> str:
    """Write sorted numbers as a range such as `0-17`, or as a list such as `0,2,4` if they have gaps."""
    is_range = numbers[-1] - numbers[0] == len(numbers) - 1
    return f"{numbers[0]}-{numbers[-1]}" if is_range else ",".join(map(str, numbers))
