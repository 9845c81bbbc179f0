"""Sets up .venv if need be, then runs `powerbench run` with these arguments.

Usage: python3 scripts/start.py [PLAN] [OPTION ...]
"""

import sys

from tools.environment import become, prepare

prepare(development=False)
become("-m", "powerbench", "run", *sys.argv[1:])
