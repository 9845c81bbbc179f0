"""Tells whether a node's GPUs are well: `doctor`, the nightly `check`, its history and its verdicts."""
