"""Runs `python -m powerbench` in a fork of a process that has already imported the slow libraries.

Each command has its own process, environment, folder, pipes and exit status. It imports the parts of powerbench that
reach a device itself, so that a stand-in can take a driver's place.
"""

import atexit
import gc
import io
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module
from pathlib import Path

PRELOADED = [
    "chardet",
    "filelock",
    "jinja2",
    "matplotlib.style",
    "msgspec",
    "numpy.random",
    "pandas",
    "platformdirs",
    "powerbench.energy.calibration",
    "powerbench.importers.importing",
    "powerbench.report.comparison_text",
    "powerbench.report.pages.runs",
    "powerbench.store.writer",
    "powerbench.workloads.gemm.analysis",
    "powerbench.workloads.idle.analysis",
    "powerbench.workloads.memory.analysis",
    "powerbench.workloads.pi.analysis",
    "pyarrow.compute",
    "pyarrow.csv",
    "rich.progress",
    "scipy.optimize",
    "scipy.stats",
]


class ForkServer:
    """The tests' end of a server, which runs one command at a time."""

    def __init__(self, env):
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            # Python sets up sys.stdin and the others by what they are at its start, so they are pipes here too.
            self._process = subprocess.Popen(
                [sys.executable, "-P", __file__, str(theirs.fileno())],
                env={**env, "PYTHONPATH": ""},
                cwd="/",
                pass_fds=[theirs.fileno()],
                start_new_session=True,
                **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
            )
        atexit.register(self._kill)

    def run(self, arguments, env, stdin):
        """Does what `subprocess.run` does with `capture_output` and `text`."""
        (its_in, our_in), (our_out, its_out), (our_err, its_err) = os.pipe(), os.pipe(), os.pipe()
        request = json.dumps([arguments, env, os.getcwd()]).encode()
        socket.send_fds(self._socket, [request], [its_in, its_out, its_err])
        for pipe in (its_in, its_out, its_err):
            os.close(pipe)
        with ThreadPoolExecutor() as threads:
            try:
                written = threads.submit(_write, our_in, stdin or "")
                stdout, stderr = threads.map(_read, (our_out, our_err))
                written.result()
                status = self._socket.recv(16)
            except BaseException:
                self._kill()
                raise
        assert status, f"the fork server died: {self._process.stderr.read().decode()}"
        return subprocess.CompletedProcess(arguments, int(status), stdout, stderr)

    def _kill(self):
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()


def _write(pipe, text):
    with suppress(BrokenPipeError), open(pipe, "w") as file:
        file.write(text)


def _read(pipe):
    with open(pipe) as file:
        return file.read()


def _serve(connection):
    """Forks for each request and answers with its exit status. Returns only in a fork, with its request and pipes."""
    while True:
        request, pipes, _, _ = socket.recv_fds(connection, 1 << 20, 3)
        if not request:
            sys.exit()
        pid = os.fork()
        if pid == 0:
            return json.loads(request), pipes
        for pipe in pipes:
            os.close(pipe)
        connection.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _preload():
    """Typer and Matplotlib import much of themselves on first use, so each is used once."""
    import typer
    from matplotlib.figure import Figure

    sys.path.insert(0, str(Path(__file__).parent.parent))
    for name in PRELOADED:
        import_module(name)
    assert "pynvml" not in sys.modules
    app = typer.Typer()

    @app.command()
    def draw(size: int = 1):
        figure = Figure((size, size))
        figure.subplots().set_yscale("log")
        figure.savefig(io.BytesIO(), format="svg")

    app(["--size", "2"], standalone_mode=False)
    gc.freeze()


def _exit_without_teardown(status):
    """Freeing the preloaded libraries would take a quarter of a short command's time."""
    if status:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(*status)


def _main():
    status = []
    # The first to be registered is the last to run, after threads have ended and every other handler has run.
    atexit.register(_exit_without_teardown, status)
    _preload()
    with socket.socket(fileno=int(sys.argv[1])) as connection:
        (arguments, env, folder), pipes = _serve(connection)
    for number, pipe in enumerate(pipes):
        os.dup2(pipe, number)
        os.close(pipe)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    sys.path[:0] = [folder, *env["PYTHONPATH"].split(os.pathsep)]
    sys.argv[1:] = arguments
    try:
        runpy.run_module("powerbench", run_name="__main__", alter_sys=True)
    except SystemExit as ending:
        if isinstance(ending.code, int):
            status.append(ending.code)
        raise


if __name__ == "__main__":
    _main()
