"""Makes the costs that powerbench ships for a model of card, from a stored run of `costs`. Needs no GPU.

    python scripts/tools/ship_costs.py results/h200-costs [--folder DIR]

It writes one file, named after the card's model and its power limit, to powerbench/store/shipped_costs/.
"""

import argparse
import sys
from pathlib import Path

from msgspec.structs import replace

from powerbench.core.errors import PowerbenchError
from powerbench.results.loading import load_run
from powerbench.store.cost_tables import save_costs, shipped_costs_path
from powerbench.workloads.costs.cost_table import cost_table, why_unfit_for_floors


def ship(run: Path, folder: Path | None) -> Path:
    """Write a run's costs as those of its card's model, and return the file. A simulated run needs a `folder`."""
    loaded = load_run(run)
    if loaded.simulated and folder is None:
        raise PowerbenchError(f"{run} is simulated, and only measured costs are shipped")
    if reason := why_unfit_for_floors(loaded.result):
        raise PowerbenchError(f"{run} cannot give floors, since {reason}")
    path = shipped_costs_path(loaded.stored.manifest.devices[0], folder)
    save_costs(path, replace(cost_table(loaded.result), shipped=True))
    return path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path, help="a whole run of `powerbench run costs`")
    parser.add_argument("--folder", type=Path, help="where to write, in place of the package's own folder")
    arguments = parser.parse_args()
    try:
        print(ship(arguments.run, arguments.folder))
    except PowerbenchError as error:
        sys.exit(f"ship_costs: {error}")
