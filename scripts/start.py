"""Sets up .venv if need be, then runs `powerbench run` with these arguments."""

import sys

from environment import become, prepare

prepare(development=False)
become("-m", "powerbench", "run", *sys.argv[1:])
