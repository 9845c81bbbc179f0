"""A signal stops a command wherever it finds the main thread."""

import signal
import subprocess
import sys

import pytest

from tests.support import environment

# The run frees an object, and the signal is handled inside that object's finalizer.
RUN_WITH_A_FINALIZER = """
import signal, sys, time
from powerbench.campaign.prepare import Prepared
from powerbench.cli import main

class Freed:
    def __del__(self):
        {finalizer}

def measure(*arguments, **options):
    Freed()
    time.sleep({wait_s})
    sys.exit("the run went on")

signal.signal(signal.SIGINT, signal.default_int_handler)
Prepared.carry_out = measure
sys.argv = ["powerbench", "run", "--device", "sim", "--out", "run"]
main.main()
"""


def run_with(finalizer, wait_s):
    program = RUN_WITH_A_FINALIZER.format(finalizer=finalizer, wait_s=wait_s)
    return subprocess.run([sys.executable, "-c", program], env=environment(), capture_output=True, text=True)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_that_is_handled_inside_a_finalizer_still_stops_the_run(number):
    done = run_with(f"signal.raise_signal({number:d})", wait_s=30)
    assert done.returncode == 128 + number
    assert "Exception ignored" not in done.stderr


def test_other_errors_of_finalizers_are_still_printed_and_stop_nothing():
    done = run_with("raise ValueError('in a finalizer')", wait_s=0.2)
    assert "ValueError: in a finalizer" in done.stderr
    assert done.stderr.endswith("the run went on\n")
