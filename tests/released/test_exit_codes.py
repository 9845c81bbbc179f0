"""Commands exit with the statuses that were released."""

import json

import pytest

from tests.released.observations import SIM, STORED, ending_now, invoke, lines
from tests.support import DATA, cli, cli_json


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (("--version",), 0),
        (("show", "missing"), 1),
        (("run", "missing.toml", *SIM), 1),
        (("show",), 2),
        (("run", "--no-such-option"), 2),
        (("exec", *SIM, "--", "sh", "-c", "exit 7"), 7),
        (("exec", "--device", "no-such-device", "--", "true"), 125),
        (("exec", *SIM, "--", DATA / "README.md"), 126),
        (("exec", *SIM, "--", "no-such-program"), 127),
        (("check",), 3),
        (("history", "report", "missing"), 3),
        (("fleet",), 3),
    ],
)
def test_exit_codes(arguments, status):
    cli(*arguments, status=status)


@pytest.mark.parametrize(
    ("metric", "factor", "status"), [("idle_w", 1.0, 0), ("idle_w", 1.3, 1), ("bytes_per_s", 0.7, 2)]
)
def test_a_history_exits_with_its_verdict(metric, factor, status):
    (file,) = ending_now(STORED / "history").glob("*/*.jsonl")
    entries = lines(file)
    entries[-1]["values"][metric][0] *= factor
    file.write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    assert invoke("history", "report", "history", status=status)["verdict"] == ("pass", "warn", "fail")[status]


def test_a_check_that_finds_wrong_results_exits_with_2():
    assert cli_json("check", "--history", "history", *SIM, status=2, sim={"wrong_results": True})["verdict"] == "fail"
