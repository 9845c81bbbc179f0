"""Summarizes a run of `bench --command` for its text and its report."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from powerbench.benchmarking.analysis import BenchAnalysis
from powerbench.benchmarking.commands.cell import CommandCell
from powerbench.core.formats import listing, printable, shortened
from powerbench.results.records import CellResult, RunResult
from powerbench.results.summary import Summary


class CommandAnalysis(BenchAnalysis):
    """Sets commands against their baselines as ops are, and says which part of them was measured."""

    title = "your commands"

    def summary(self, result: RunResult, cells: Sequence[CellResult]) -> Summary:
        summary = super().summary(result, cells)
        commands = [cast(CommandCell, entry.cell) for entry in cells]
        options = commands[0].command_options
        part = "the whole command" if options.window is None else f"the window “{options.window}”"
        opening = "An op is one run of a command, with its start-up"
        if options.window is not None:
            opening = f"An op is {part} in one run of a command"
        sentences = [f"{opening}. Warm-up runs of each: {options.warmup}."]
        named = {cell.variant: cell.command for cell in commands if not cell.variant.startswith(cell.command)}
        if named:
            meanings = (f"{name} is `{shortened(printable(command), 200)}`" for name, command in named.items())
            sentences.append(f"{listing(meanings, most=6, between='; ', longest=1500)}.")
        facts = {"timed by": "the host's clock", "measured part": part}
        return replace(summary, controls=[" ".join(sentences), *summary.controls], facts=facts)
