"""A card that is gone, or has fallen off the bus, fails. The others are busy, so that none is loaded."""

import pytest

from powerbench.health.history import History
from powerbench.health.nights import Night
from tests.support import cli, cli_json

FIRST, SECOND = (f"GPU-{digit * 8}-aaaa-bbbb-cccc-dddddddddddd" for digit in "12")
BUSY, LOST = {"processes": 1, "uuid": SECOND}, {"unreachable": 15}


def verdicts(cards, *options, status, **env):
    result = cli_json("check", "--history", "h", *options, status=status, cards=cards, SLURMD_NODENAME="n", **env)
    return {gpu["uuid"]: gpu["verdict"] for gpu in result["gpus"]}


@pytest.fixture
def _seen_before(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURMD_NODENAME", "n")
    history = History(tmp_path / "h", must_exist=False)
    history.append(FIRST, Night(at=1.7e9, gpu=FIRST, name="Stand-in", host="n", status="busy"))


@pytest.mark.usefixtures("_seen_before")
@pytest.mark.parametrize(
    ("cards", "options"), [([LOST, BUSY], ()), ([BUSY], ("--device", 0)), ([BUSY], ("--device", FIRST)), ([], ())]
)
def test_a_known_card_that_is_gone_fails_once_however_it_was_named(cards, options):
    found = verdicts(cards, *options, status=2)
    assert [gpu for gpu, verdict in found.items() if verdict == "fail"] == [FIRST]


@pytest.mark.usefixtures("_seen_before")
@pytest.mark.parametrize(
    ("cards", "options", "env"),
    [
        ([{}, BUSY], (), {"CUDA_VISIBLE_DEVICES": "1"}),
        ([BUSY], ("--device", SECOND), {}),
        ([BUSY], ("--device", 0), {"SLURM_JOB_ID": "1"}),
    ],
)
def test_a_card_that_may_only_be_out_of_sight_is_not_missing(cards, options, env):
    assert verdicts(cards, *options, status=3, **env) == {SECOND: "inconclusive"}


def test_a_card_that_was_lost_before_its_first_check_fails_until_it_is_accepted():
    for _ in range(2):
        assert verdicts([LOST], status=2) == {"n-lost-0": "fail"}
    assert "retired" in cli("history", "accept", "h", "n-lost-0", "--note", "to be replaced").stdout
    assert verdicts([LOST, BUSY], status=3) == {SECOND: "inconclusive"}


def test_a_card_that_this_user_may_not_open_is_not_lost():
    assert verdicts([{"unreachable": 4}, BUSY], status=3) == {SECOND: "inconclusive"}
