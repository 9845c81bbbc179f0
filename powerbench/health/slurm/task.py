"""Does the work of one job of `fleet`: python -m powerbench.health.slurm.task FOLDER NAME."""

import sys
from pathlib import Path

from powerbench.core.errors import PowerbenchError
from powerbench.health.check.node import check_node
from powerbench.health.history import History
from powerbench.health.slurm.fleet import SPARE, open_fleet, result_path
from powerbench.store.files import replace_file


def main(folder: Path, name: str) -> None:
    """Check this node or run a shard, as the fleet's task of this name says, and then write the task's result file."""
    fleet = open_fleet(folder)
    (task,) = (task for task in fleet.tasks if task.name == name)
    gpus: list[str] = []
    if fleet.history is not None:
        history = History(Path(fleet.history), must_exist=False, spare=folder / SPARE)
        gpus = check_node(history, fleet.devices, fleet.backend, fleet.timeout_s)
        if history.write_error:
            print(f"powerbench: {history.write_error}", file=sys.stderr)
    else:
        from powerbench.health.slurm.shards import run_shard

        run_shard(folder, fleet, task)
    replace_file(result_path(folder, task), "".join(f"{gpu}\n" for gpu in gpus).encode())


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]), sys.argv[2])
    except PowerbenchError as error:
        sys.exit(f"powerbench: {error}")
