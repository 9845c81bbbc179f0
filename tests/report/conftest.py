import pytest

from tests.log_files import query_log
from tests.support import cli

HOSTILE = '=1+1</text><img src=x onerror=console.error(1)> $\\frac{$ {{7*7}} a|b;"c' + "w" * 8


@pytest.fixture(scope="session")
def hostile(tmp_path_factory):
    """A simulated sweep and an import, whose names are all the given text."""
    folder = tmp_path_factory.mktemp("hostile")
    (folder / "plan.toml").write_text(
        "rounds = 2\nshort_trials = true\nidle = ['context']\n"
        "[[gemm]]\nsize = 32\nsms = 64\n[[gemm]]\nsize = 32\nsms = 64\n"
        f"experiment = '{HOSTILE}'\npattern = 'sparsity=x'\nparameter = [0, 0.2, 0.4, 0.6, 1]\n"
    )
    done = cli("run", folder / "plan.toml", "--device", "sim", "--out", folder / "<b>sim", POWERBENCH_CACHE=str(folder))
    assert f"Report: {folder / '<b>sim' / 'report.html'}" in done.stderr
    quoted = '"' + HOSTILE.replace('"', '""') + '"'
    (folder / "marks.csv").write_text(f"name,start,end\n{quoted},1,8\n{quoted},5,12\n")
    log = query_log([100.0 + at for at in range(40)]).replace("index", "name").replace(", 0,", ", <i>GPU</i>,")
    cli("import", "-", "--marks", folder / "marks.csv", "--out", folder / "log", stdin=log)
    return HOSTILE, folder / "<b>sim", folder / "log"
