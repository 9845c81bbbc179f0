"""What a run's costs showed, and its patterns of memory traffic, in a table and in sentences."""

from collections.abc import Hashable, Sequence

from powerbench.core.formats import half_width, listing, quantity
from powerbench.report import text
from powerbench.results.records import CellResult, RunResult
from powerbench.results.summary import Section, Summary
from powerbench.workloads.costs.cost_table import why_unfit_for_floors
from powerbench.workloads.costs.rows import Row, load_in, per_count
from powerbench.workloads.gemm.text import inputs_phrase, tally_sentences

_MOST_OPS = 8
"""No more ops than this get sentences of their own."""
_HEADLINES = {
    "memory-read": "a byte read from memory",
    "l2-read": "a byte read from L2",
    "vector-fp32": "an fp32 flop on the vector units",
    "tensor-bf16": "a bf16 flop on the tensor cores",
}
_ON_A_CPU = "A CPU only checks the kernels. Its caches serve these small arrays, whatever the resources are called."


def costs_summary(result: RunResult, cells: Sequence[CellResult]) -> Summary:
    """Return the table of a run's costs, its main figures in sentences, and how they were measured."""
    rows: Sequence[Row] = result.details["costs"]
    findings = _headline_sentences(rows) + _memory_power_sentences(result, rows)
    if result.manifest.devices[0].kind == "cpu":
        findings.append(_ON_A_CPU)
    controls = []
    if any(row["idle_w"] for row in rows):
        controls = [_method_note(rows), _floors_note(result)]
    section = Section("Costs", text="", table=_costs_table(rows))
    return Summary(findings, sections=[section], listed=list(cells), controls=controls)


def _costs_table(rows: Sequence[Row]) -> text.Table:
    """Return a table with each resource's cost on the whole chip, and then its cost below the cap."""
    header = ("", "data", "per", "above idle", "rate", "board", "memory", "MHz", "below the cap", "on SMs", "flags")
    lines = [
        (
            row["resource"],
            row["data"],
            row["per"],
            _cost_text(row),
            quantity(row["rate_per_s"], "/s").replace(" /", "/"),
            quantity(row["power_w"], "W"),
            quantity(row["memory_power_w"], "W"),
            text.rounded(row["sm_mhz"]),
            _cost_text(row, "below_cap_"),
            "-" if row["below_cap_dynamic_j"] is None else str(row["below_cap_sms"] or "all"),
            text.flag_names(row["flags"]),
        )
        for row in rows
    ]
    return text.Table(header, lines, left=(0, 1, 2, len(header) - 1))


def _cost_text(row: Row, prefix: str = "") -> str:
    """Write a row's joules above idle, with their interval."""
    return quantity(row[f"{prefix}dynamic_j"], "J", half_width(row[f"{prefix}dynamic_ci_j"]))


def _headline_sentences(rows: Sequence[Row]) -> list[str]:
    """Say what the few resources that most work leans on cost, on random data and on zeros."""
    priced = {(row["resource"], row["data"]): row for row in rows if row["dynamic_j"] is not None}
    sentences = []
    for resource, phrase in _HEADLINES.items():
        costs = [
            f"{_cost_text(priced[resource, data])} on {words}"
            for data, words in (("random", "random data"), ("zeros", "zeros"))
            if (resource, data) in priced
        ]
        if costs:
            sentences.append(f"Above idle, {phrase} costs {', and '.join(costs)}.")
    return sentences


def _memory_power_sentences(result: RunResult, rows: Sequence[Row]) -> list[str]:
    """Say how much of the board's power the memory draws while it is read, and at idle, if the sensor tells."""
    row = next((row for row in rows if row["resource"] == "memory-read" and row["memory_power_w"]), None)
    if row is None:
        return []
    idle_w = next((cell.memory_power_w for cell in result.cells_of("idle") if cell.experiment == "context"), None)
    at_idle = f", against {quantity(idle_w, 'W')} at idle" if idle_w else ""
    return [
        f"While the whole chip reads it, the memory itself draws {quantity(row['memory_power_w'], 'W')} of the board's "
        f"{quantity(row['power_w'], 'W')}{at_idle}."
    ]


def _method_note(rows: Sequence[Row]) -> str:
    """Write the paragraph that says what the table's figures include."""
    sentences = [
        f"Costs are above the {quantity(rows[0]['idle_w'], 'W')} of the cool card with a context held, so they include "
        "what it leaks as it warms. A cost has all that lies on the way: memory's has L2's, and the tensor cores' has "
        "the traffic of the cuBLAS GEMM that feeds them. The first figures are as the whole chip sustains them. Below "
        "the cap the voltage is at its highest, and a part of the chip bears alone what the whole would share."
    ]
    always_capped = [row["resource"] for row in rows if row["dynamic_j"] and row["below_cap_dynamic_j"] is None]
    if always_capped:
        names = listing(dict.fromkeys(always_capped), most=4)
        sentences.append(f"No trial of {names} stayed below the cap. For that, give a [[costs]] table a small `sms`.")
    return " ".join(sentences)


def _floors_note(result: RunResult) -> str:
    """Say whether `bench` and `profile` can take their floors from a run."""
    if reason := why_unfit_for_floors(result):
        return f"This run gives `bench` and `profile` no floors, since {reason}."
    return "Where it ran, `bench` and `profile` take this card's floors from the latest run such as this."


def traffic_summary(result: RunResult, cells: Sequence[CellResult]) -> Summary:
    """Say how far the cost of a byte from memory follows its bits, and which experiments change it most."""
    by_op: dict[Hashable, list[CellResult]] = {}
    for cell in cells:
        if cell.dynamic_energy_per_op_j is not None:
            by_op.setdefault(cell.op_key, []).append(cell)
    findings = []
    for op_key, op_cells in list(by_op.items())[:_MOST_OPS]:
        ranked = sorted(op_cells, key=lambda cell: cell.dynamic_energy_per_op_j or 0.0)
        ends = dict.fromkeys(
            f"{quantity(per_count(cell, cell.dynamic_energy_per_op_j), 'J')} ({inputs_phrase(cell)})"
            for cell in (ranked[0], ranked[-1])
        )
        span = f"from {' to '.join(ends)}" if len(ends) > 1 else next(iter(ends))
        findings.append(f"Above idle, a byte ({ranked[0].op_summary}) costs {span}.")
        sweeps = [sweep for sweep in result.experiments if sweep.workload == "traffic" and sweep.op_key == op_key]
        findings += tally_sentences(sweeps, "energy, idle power included,")
    if any(load_in(op_cells[0]).sms for op_cells in by_op.values()):
        findings.append(
            "Reading on a part of the chip keeps all inputs at one clock. Its joules compare inputs. For what a byte "
            "costs in use, run `powerbench run costs`."
        )
    return Summary(findings)
