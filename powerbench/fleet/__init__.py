"""Nightly checks of a node's GPUs, and of a Slurm partition's."""
