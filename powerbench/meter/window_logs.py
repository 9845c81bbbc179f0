"""Which runs this process's windows are stored in. Its children learn of them through the environment."""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from powerbench.meter.backlog import BACKLOG
from powerbench.store.window_log import WindowLog

VARIABLE = "POWERBENCH_RECORDINGS"


class WindowLogs:
    """The log that new windows go to, and the earlier ones that open windows still write to."""

    def __init__(self) -> None:
        self._runs = [Path(each) for each in json.loads(os.environ.get(VARIABLE) or "[]")]
        self._start_afresh()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._start_afresh)

    @contextmanager
    def storing_in(self, run: Path) -> Iterator[None]:
        """Inside this, windows are also stored in `run`. They may wait for `flush`, or for its end."""
        run = run.absolute()
        with self._lock:
            self._own += 1
            self._switch([*self._runs, run])
        try:
            yield
        finally:
            with self._lock:
                self._own -= 1
                for log in self._all:
                    log.holds &= self._own > 0
                BACKLOG.settle()
                for log in self._all:
                    log.leave(run)
                self._switch([each for each in self._runs if each != run])

    def flush(self) -> None:
        for log in self._all:
            log.flush()

    def _start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._own = 0
        """How many of the runs this process records itself."""
        self.current = WindowLog(self._runs) if self._runs else None
        self._all = [self.current] if self.current else []

    def _switch(self, runs: list[Path]) -> None:
        self._runs, self.current = runs, WindowLog(runs, holds=self._own > 0) if runs else None
        self._all = [*self._all, self.current] if self.current else []
        if runs:
            os.environ[VARIABLE] = json.dumps(list(map(str, runs)))
        else:
            os.environ.pop(VARIABLE, None)


LOGS = WindowLogs()
