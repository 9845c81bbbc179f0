"""Sets up .venv if need be, then runs pytest with these arguments.

Usage: python3 scripts/run_tests.py [PYTEST_ARGUMENT ...]
"""

import os
import sys

from tools.environment import ROOT, become, cuda_extra, prepare

prepare(development=True)
os.chdir(ROOT)
# Tests on a real GPU must have it to themselves. Elsewhere, many wait on a real clock, so a core has room for two.
workers = 0 if cuda_extra() else min(2 * (os.cpu_count() or 1), 4)
become("-m", "pytest", f"--numprocesses={workers}", "--dist=worksteal", *sys.argv[1:])
