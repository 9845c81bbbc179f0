"""The plans that have names, with the keys of a plan's file."""

from typing import Any

_IDLE = ["no-context", "context", "hot"]
_SWEEPS = {"experiment": list(range(1, 16)), "sms": "quarter"}
_STUDY = {"short_trials": True, "idle": ["context"]}
_WHOLE_CHIP = {"regime": "full", "extra": True}
_ZEROS, _SORTED = {"experiment": 11, "parameter": 1.0}, {"experiment": 8, "parameter": 1.0}
_ONE_A, _ONE_B = {"a": "unique=1"}, {"b": "unique=1"}


def _each(shapes: str, where: dict[str, Any], *inputs: dict[str, Any]) -> list[dict[str, Any]]:
    """A table for each of these inputs at each shape, which is written MxNxK."""
    sides = (dict(zip("mnk", map(int, shape.split("x")), strict=True)) for shape in shapes.split())
    return [shape | where | each for shape in sides for each in inputs]


_CUBE, _FULL = "2048x2048x2048", {"regime": "full"}
_ENDS: tuple[dict[str, Any], ...] = ({}, _ZEROS)
_BETWEEN = (_SORTED, _ONE_A, {"experiment": 11, "parameter": 0.5}, {"experiment": 14, "parameter": 6})
_SHAPES = [
    *_each(_CUBE, {"sms": ["quarter", "three-eighths"]}, *_ENDS, *_BETWEEN, _ONE_B),
    *_each(f"{_CUBE} 1280x1792x2560 3072x1536x1024 640x1280x512", {"sms": "eighth"}, *_ENDS),
    *_each("512x512x512 4096x4096x512 1024x1280x8192 1536x5120x1280 1792x1280x640", {"sms": "quarter"}, *_ENDS),
    *_each("768x3584x3584 2560x2560x384 640x2048x1024 5000x1000x2000 128x2560x2560", {"sms": "quarter"}, *_ENDS),
    *_each("1024x1024x1024 3584x3584x3584 256x3072x5120 8192x640x1536", {"sms": "three-eighths"}, *_ENDS),
    *_each("2560x2560x384 1280x1792x2560 1536x5120x1280 768x1280x512", {"sms": "three-eighths"}, *_ENDS),
    *_each("1400x2600x904 512x1536x4096 3072x3584x768 192x3584x1536", {"sms": "three-eighths"}, *_ENDS),
    *_each(f"{_CUBE} 1536x5120x1280", {"sms": "three-quarters"}, _ZEROS, _SORTED),
    *_each(_CUBE, _FULL, *_ENDS, *_BETWEEN),
    *_each("4096x4096x512 1024x1280x8192 768x3584x3584 1536x5120x1280 5000x1000x2000", _FULL, *_ENDS),
    *_each("512x512x512 1024x1024x1024 512x1536x4096 1792x1280x640 2560x2560x384 128x2560x2560", _FULL, *_ENDS),
    *_each("3584x3584x3584 3072x1536x1024", _FULL, *_ENDS, _SORTED),
]
BUILT_IN: dict[str, dict[str, Any]] = {
    "quick": {
        "short_trials": True,
        "idle": _IDLE,
        "reference_every": 0,
        "pi": [{}],
        "gemm": [
            {"regime": "full"},
            {"experiment": "8-sort-rows", "parameter": 1.0, "regime": "full"},
            {"experiment": "11-sparsity", "parameter": [0.5, 1.0], "regime": "full"},
        ],
    },
    "idle": {"idle": _IDLE, "pi": [{}]},
    "nightly": {
        # Each start of a load takes a level of its own, so many short trials repeat better than a few long ones.
        "short_trials": True,
        "rounds": 6,
        "idle": ["no-context", "context"],
        "reference_every": 0,
        "pi": [{}],
        "gemm": [{"sms": "quarter"}, {"regime": "full"}],
        "flip": [{"bits": 16}],
    },
    "patterns": {
        **_STUDY,
        "rounds": 3,
        "gemm": [
            {"experiment": "all", "points": 4},
            {**_WHOLE_CHIP, "experiment": "baseline"},
            {**_WHOLE_CHIP, "experiment": "8-sort-rows", "parameter": 1.0},
            {**_WHOLE_CHIP, "experiment": "11-sparsity", "parameter": 1.0},
        ],
    },
    "training": {
        **_STUDY,
        "rounds": 1,
        "gemm": [
            {"experiment": "all", "points": 7, "sms": "quarter"},
            {**_SWEEPS, "points": 5, "a": "random"},
            {**_SWEEPS, "points": 5, "b": "random"},
            {**_SWEEPS, "points": 3, "a": "clear-low-bits=4"},
            {**_SWEEPS, "points": 3, "b": "sparsity=0.5"},
        ],
    },
    "shapes": {"short_trials": True, "rounds": 1, "reference_every": 0, "gemm": _SHAPES},
    "paper": {**_STUDY, "rounds": 3, "gemm": [{"experiment": "all"}], "hold": [{"hold_s": 0.4}], "flip": [{}]},
}
