"""One measuring session: the run's writer, the sensor's monitor, and the checker of finished trials.

`run` queues its trials through a `Pipeline`. `bench` and `profile` queue theirs through `Turns`.
"""

from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Self

from powerbench.backends.protocol import AnyClosable
from powerbench.campaign.checker import Checker
from powerbench.campaign.monitor import Monitor
from powerbench.campaign.rig import SensedDevice
from powerbench.core.plan import Plan
from powerbench.core.run import Manifest, Outcome, Trial
from powerbench.store.writer import RunWriter

Progress = Callable[[int, int, str, str | None], None]
"""Is told the trials stored, the trials in all, what is being done, and the time left if the plan does not tell it."""
_LOOK_BACK_S = 5.5
"""The readings at hand reach this much further back than one trial, which holds the longest watch of the power cap."""


class Session:
    """Samples a device and stores its trials while it is entered. The run may be new, or one to resume."""

    def __init__(self, target: SensedDevice, manifest: Manifest, path: Path) -> None:
        assert manifest.plan is not None
        self.target = target
        self.clock = target.clock
        self.plan = manifest.plan
        self._manifest = manifest
        self._path = path

    def __enter__(self) -> Self:
        """Open the run for writing, and start the sensor's monitor and the checker."""
        with ExitStack() as exits:
            self.writer = exits.enter_context(closing(RunWriter(self._path, self._manifest, self.clock)))
            self.done = {trial.step for trial in self.writer.trials}
            """The trials that a resumed run already has."""
            keep_s = self.plan.settle_s + self.plan.count_s + _LOOK_BACK_S
            self.monitor = Monitor(self.target, self._manifest.models[0], self.writer, keep_s)
            self.monitor.start(exits)
            self._resources = exits.enter_context(ExitStack())
            checker = Checker(self.writer, self.monitor, self.clock, check_at_once=self.target.is_small)
            self.checker = exits.enter_context(closing(checker))
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._exits.close()

    def keep_open(self, resource: AnyClosable) -> AnyClosable:
        """Close `resource` as the session ends, but only once the finished trials are stored."""
        return self._resources.enter_context(closing(resource))

    def add(self, trial: Trial, check: Callable[[], Outcome] = Outcome) -> None:
        """Have a finished trial checked and stored, unless the run has it already."""
        if trial.step not in self.done:
            self.checker.add(trial, check)

    def revise(self, plan: Plan) -> None:
        """Store another plan, and go on by it. The cells that have trials must keep their places."""
        self.writer.revise(plan=plan)
        self.plan = plan
