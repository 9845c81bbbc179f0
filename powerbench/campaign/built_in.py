"""The plans that have names, with the keys of a plan's file."""

from typing import Any

_IDLE = ["no-context", "context", "hot"]
_SWEEPS = {"experiment": list(range(1, 16)), "sms": "quarter"}
_STUDY = {"short_trials": True, "idle": ["context"]}
_CUBE = "2048x2048x2048"

# These are the shares of the chip that a GEMM runs on.
_EIGHTH = {"sms": "eighth"}
_QUARTER = {"sms": "quarter"}
_THREE_EIGHTHS = {"sms": "three-eighths"}
_THREE_QUARTERS = {"sms": "three-quarters"}
_FULL = {"regime": "full"}
_FULL_AS_EXTRA = {"regime": "full", "extra": True}

# These are a GEMM's inputs.
_ZEROS = {"experiment": 11, "parameter": 1.0}
_SORTED = {"experiment": 8, "parameter": 1.0}
_CONSTANT_A = {"a": "unique=1"}
_CONSTANT_B = {"b": "unique=1"}
_EXTREMES: tuple[dict[str, Any], ...] = ({}, _ZEROS)
"""These are random inputs, which need no keys, and zeros."""
_BETWEEN = (_SORTED, _CONSTANT_A, {"experiment": 11, "parameter": 0.5}, {"experiment": 14, "parameter": 6})


def _gemms(shapes: str, chip_share: dict[str, Any], *inputs: dict[str, Any]) -> list[dict[str, Any]]:
    """Return a plan's GEMM table for each of the inputs at each shape. `shapes` are MxNxK, separated by spaces."""
    tables = []
    for shape in shapes.split():
        m, n, k = map(int, shape.split("x"))
        tables += [{"m": m, "n": n, "k": k} | chip_share | input_keys for input_keys in inputs]
    return tables


_SHAPES = [
    *_gemms(_CUBE, {"sms": ["quarter", "three-eighths"]}, *_EXTREMES, *_BETWEEN, _CONSTANT_B),
    *_gemms(f"{_CUBE} 1280x1792x2560 3072x1536x1024 640x1280x512", _EIGHTH, *_EXTREMES),
    *_gemms("512x512x512 4096x4096x512 1024x1280x8192 1536x5120x1280 1792x1280x640", _QUARTER, *_EXTREMES),
    *_gemms("768x3584x3584 2560x2560x384 640x2048x1024 5000x1000x2000 128x2560x2560", _QUARTER, *_EXTREMES),
    *_gemms("1024x1024x1024 3584x3584x3584 256x3072x5120 8192x640x1536", _THREE_EIGHTHS, *_EXTREMES),
    *_gemms("2560x2560x384 1280x1792x2560 1536x5120x1280 768x1280x512", _THREE_EIGHTHS, *_EXTREMES),
    *_gemms("1400x2600x904 512x1536x4096 3072x3584x768 192x3584x1536", _THREE_EIGHTHS, *_EXTREMES),
    *_gemms(f"{_CUBE} 1536x5120x1280", _THREE_QUARTERS, _ZEROS, _SORTED),
    *_gemms(_CUBE, _FULL, *_EXTREMES, *_BETWEEN),
    *_gemms("4096x4096x512 1024x1280x8192 768x3584x3584 1536x5120x1280 5000x1000x2000", _FULL, *_EXTREMES),
    *_gemms("512x512x512 1024x1024x1024 512x1536x4096 1792x1280x640 2560x2560x384 128x2560x2560", _FULL, *_EXTREMES),
    *_gemms("3584x3584x3584 3072x1536x1024", _FULL, *_EXTREMES, _SORTED),
    *_gemms("8192x5120x3072", _FULL, *_EXTREMES),
    *_gemms("2560x12288x2560 3072x3584x10240 6144x3072x1280 768x2048x768 1280x1024x4096", _FULL, {}),
    *_gemms("2560x1536x1536 3072x768x2560 1536x4608x1152 6144x1280x1280 384x5120x2048", _FULL, {}),
    *_gemms("896x8192x2048 1792x2560x6912 4608x2816x1024 3000x2048x2048 640x896x3584", _FULL, {}),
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
            {**_FULL_AS_EXTRA, "experiment": "baseline"},
            {**_FULL_AS_EXTRA, "experiment": "8-sort-rows", "parameter": 1.0},
            {**_FULL_AS_EXTRA, "experiment": "11-sparsity", "parameter": 1.0},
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
    "costs": {
        "short_trials": True,
        "rounds": 2,
        "idle": ["context"],
        # L2 and shared memory are all that leaves an H100 or an H200 well under its power limit.
        "costs": [{}, {"resource": ["memory", "vector", "tensor"], "rounds": 1, **_QUARTER}],
    },
    "memory-patterns": {**_STUDY, "rounds": 3, "traffic": [{"experiment": "all", "points": 4, **_QUARTER}]},
    "paper": {**_STUDY, "rounds": 3, "gemm": [{"experiment": "all"}], "hold": [{"hold_s": 0.4}], "flip": [{}]},
}
