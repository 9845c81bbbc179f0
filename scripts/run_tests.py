"""Sets up .venv if need be, then runs pytest with these arguments."""

import os
import sys

from environment import ROOT, become, cuda_extra, prepare

prepare(development=True)
os.chdir(ROOT)
# Tests on a real GPU must have it to themselves.
become("-m", "pytest", *([] if cuda_extra() else ["--numprocesses=auto", "--maxprocesses=4"]), *sys.argv[1:])
