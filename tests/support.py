"""Ways to drive the real commands, and the simulated GPU."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections import deque
from contextlib import contextmanager
from pathlib import Path

from powerbench.core.trace import Trace
from powerbench.sensors.sampler import Sampler
from powerbench.sim.clock import SimClock
from powerbench.sim.gpu import SimGpu
from powerbench.sim.sensor import SimSensor
from powerbench.sim.spec import SimSpec
from tests.fork_server import ForkServer

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"
POWERBENCH = [sys.executable, "-m", "powerbench"]
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
_STANDINS = ROOT / "tests" / "standins"
_FORKS = sys.platform == "linux" and not shutil.which("nvidia-smi") and not os.environ.get("POWERBENCH_TESTS_FRESH")
_READ_LATE = ("CUDA_", "OCL_", "PATH", "POWERBENCH_", "PYOPENCL_", "PYTEST_", "SLURM", "STANDIN_")
"""Prefixes of the variables that neither Python nor a preloaded library reads as it starts."""
_idle_servers = deque()


def environment(sim=None, cards=None, **variables):
    """`cards` puts the stand-in for NVML in place of the real one: see standins/pynvml.py."""
    env = {**os.environ, **variables}
    paths = [str(ROOT), *filter(None, [env.get("PYTHONPATH")])]
    if sim is not None:
        env["POWERBENCH_SIM"] = json.dumps(sim)
    if cards is not None:
        env["STANDIN_CARDS"] = json.dumps(cards)
        env.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
        paths.insert(0, str(_STANDINS))
    return {**env, "PYTHONPATH": os.pathsep.join(paths)}


def _read_at_start(env):
    """The part of an environment that a fork cannot change."""
    early = {name: value for name, value in env.items() if not name.startswith(_READ_LATE)}
    return {**early, "PYTHONPATH": env["PYTHONPATH"].removeprefix(f"{_STANDINS}{os.pathsep}")}


_SERVER_ENV = _read_at_start(environment())


def _forked(arguments, env, stdin):
    # Two servers take turns, so that a command and the next hash strings differently, as fresh interpreters do.
    server = _idle_servers.popleft() if len(_idle_servers) > 1 else ForkServer(_SERVER_ENV)
    done = server.run(arguments, env, stdin)
    _idle_servers.append(server)
    return done


def cli(*arguments, status=0, stdin=None, fresh=False, **env):
    """Runs a command in its own process. `fresh` asks for a new interpreter, where a fork would be quicker."""
    arguments, env = list(map(str, arguments)), environment(**env)
    if _FORKS and not fresh and _read_at_start(env) == _SERVER_ENV:
        done = _forked(arguments, env, stdin)
    else:
        done = subprocess.run([*POWERBENCH, *arguments], env=env, input=stdin, capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    assert status is None or done.returncode == status, done.stderr
    return done


def cli_json(*arguments, **env):
    return json.loads(cli(*arguments, "--json", **env).stdout)


def python(code, **env):
    done = subprocess.run([sys.executable, "-c", code], env=environment(**env), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@contextmanager
def started(*arguments, **env):
    command = [*POWERBENCH, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
    with subprocess.Popen(command, env=environment(**env), text=True, start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def true_j(gpu, start_ns, end_ns):
    start_j, end_j = (gpu.energy_j((t_ns - gpu.origin_ns) / 1e9) for t_ns in (start_ns, end_ns))
    return end_j - start_j


class Simulation:
    """A simulated GPU under the real sampler, with a context held."""

    def __init__(self, **spec):
        self.gpu = SimGpu(SimSpec(**spec), SimClock(), memory_s=1e6)
        self.gpu.hold_contexts(1)
        self.readings = []
        self.sampler = Sampler(SimSensor(self.gpu), self.gpu.clock, self.readings.extend)
        self.sampler.start()

    def idle(self, seconds):
        start_ns = self.gpu.clock.now_ns()
        self.gpu.clock.sleep(seconds)
        return start_ns, self.gpu.clock.now_ns()

    def work(self, seconds, watts):
        start_s, end_s = self.gpu.work(seconds, watts)
        return self.idle(end_s - start_s)

    def true_j(self, start_ns, end_ns):
        return true_j(self.gpu, start_ns, end_ns)

    def trace(self):
        self.idle(2.5)
        self.sampler.stop()
        return Trace.from_readings(self.readings)
