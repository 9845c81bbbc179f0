"""Spreads a check or a plan over a Slurm partition, for `powerbench fleet`."""
