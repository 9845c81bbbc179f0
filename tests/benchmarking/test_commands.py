"""`bench --command`. Where a figure is checked, the command's marks give its times, so none depends on speed."""

import json
import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

import powerbench
from powerbench.benchmarking.commands.parameters import parameter_lists, shell_script, variables_of
from tests.support import DATA, cli, cli_json, started, wait_until

SIM = ("bench", "--device", "sim", "--no-report")
BRIEF = ("--runs", "3", "--warmup", "0")
SOLVE = """
# Marks a window of exactly $1 ms that counts $2 cells, after a start-up of at least 30 ms.
sleep 0.03
start=$(date +%s%6N)
sleep "$1e-3"
seconds() { echo "$1" | sed 's/......$/.&/'; }
{
    echo "$(seconds "$start") begin solve"
    echo "count cells ${2:-1}"
    echo "$(seconds $((start + 1000 * $1))) end solve"
} >> "$POWERBENCH_MARKS"
"""


@pytest.fixture(autouse=True)
def _solver():
    Path("solve").write_text(SOLVE)


def commands(*texts):
    return [word for text in texts for word in ("--command", text)]


def test_commands_warm_up_and_then_take_shuffled_turns():
    texts = [f"echo {name}{{n}} >> order; echo noise; sleep 0.1" for name in "ab"]
    options = ("-n", "a", "-n", "b", "-L", "n", "1,2", "--runs", "4", "--warmup", "2", "--out", "run")
    found = cli_json(*SIM, *commands(*texts), *options)
    order = Path("order").read_text().split()
    assert order[:8] == ["a1", "a1", "b1", "b1", "a2", "a2", "b2", "b2"]
    rounds = [tuple(order[start : start + 4]) for start in range(8, len(order), 4)]
    assert [sorted(turns) for turns in rounds] == [["a1", "a2", "b1", "b2"]] * 4
    assert len(set(rounds)) > 1
    cells = [(cell["name"], cell["n"], cell["against"], cell["trials"]) for cell in found["cells"]]
    assert cells == [("a", 1, None, 4), ("b", 1, "a n=1", 4), ("a", 2, None, 4), ("b", 2, "a n=2", 4)]
    assert found == cli_json("show", "run")


def test_a_window_keeps_start_up_out_and_counts_give_the_cost_of_a_unit():
    solvers = commands("sh solve 100 10", "sh solve 200 40")
    by_run = cli_json(*SIM, *BRIEF, *solvers, "--window", "solve")["cells"]
    assert [cell["time_per_op_s"] for cell in by_run] == pytest.approx([0.1, 0.2], rel=0.02)
    assert [cell["energy_per_op_j"] for cell in by_run] == pytest.approx([27.5, 55], rel=0.1)
    assert by_run[1]["effect"] == pytest.approx(1, abs=0.15)
    by_cell = cli_json("bench", "--device", "sim", *BRIEF, *solvers, "--window", "solve", "--per", "cells")
    assert [cell["count_cells"] for cell in by_cell["cells"]] == [10, 40]
    assert by_cell["cells"][1]["effect"] == pytest.approx(-0.5, abs=0.05)
    assert "sh solve 200 40" in (Path(by_cell["run"]) / "report.html").read_text()


def test_on_a_real_gpu_a_command_costs_what_it_does_again_and_need_not_draw_a_steady_power():
    _, again, twice = cells = cli_json("show", DATA / "format-3" / "commands")["cells"]
    assert -0.005 < again["effect_ci"][0] < 0 < again["effect_ci"][1] < 0.005
    assert twice["effect_ci"][0] < 1 < twice["effect_ci"][1] < 1.03
    assert not any("not-settled" in cell["flags"] for cell in cells)


def test_a_short_command_is_repeated_and_costs_one_run():
    found = cli_json(*SIM, "--command", 'echo >> count; echo begin a >> "$POWERBENCH_MARKS"', "--max-s", "1", "-w", "0")
    trials = powerbench.load(found["run"]).trials
    assert (len(trials), trials.ops.sum()) == (3, len(Path("count").read_text()))
    (cell,) = found["cells"]
    assert cell["energy_per_op_j"] == pytest.approx(275 * cell["time_per_op_s"], rel=0.2)


def test_a_real_sensor_is_read_and_the_gpu_is_never_guessed():
    arguments = ("bench", "--no-report", *BRIEF, "--command", "sh solve 200", "--window", "solve")
    cards = [{"watts": 100}, {"watts": 300, "reasons": 0}]
    assert "2 GPUs are visible" in cli(*arguments, cards=cards, status=1).stderr
    (cell,) = cli_json(*arguments, "--device", "1", cards=cards)["cells"]
    assert cell["energy_per_op_j"] == pytest.approx(60, rel=0.03)


def test_a_command_that_fails_once_gets_no_figure():
    late = "echo >> tries; sleep 0.1; [ $(wc -l < tries) -lt 3 ] || { echo out of luck >&2; exit 4; }"
    texts = commands("true", late, "kill -9 $$", "./absent")
    found = json.loads(cli(*SIM, *BRIEF, *texts, "--out", "run", "--json", status=1).stdout)
    assert [cell["name"] for cell in found["cells"]] == ["true"]
    messages = {failure["name"]: failure["message"] for failure in found["failures"]}
    assert (messages["kill -9 $$"], messages["./absent"][:15]) == ("ended by signal 9", "exit status 127")
    assert "exit status 4: out of luck" in messages.values()
    assert "These failed" in cli("compare", "run", "run", "--fail-above", "90%", status=3).stdout


def test_marks_that_do_not_tell_the_work_are_a_failure():
    reasons = {
        "true": "no window named “solve”",
        "sh solve 1; sh solve 1": "2 windows named “solve”",
        "sh solve 1 0": "counted no cells",
        "echo >> n; sh solve 1 $(wc -l < n)": "1 cells in one run and 2 in another",
        r"printf 'begin solve\nend solve\n' >> $POWERBENCH_MARKS": "has no length",
    }
    done = cli(*SIM, *BRIEF, *commands(*reasons), "--window", "solve", "--per", "cells", "--json", status=1)
    found = json.loads(done.stdout)
    assert (found["cells"], len(found["failures"])) == ([], len(reasons))
    for failure in found["failures"]:
        assert reasons[failure["name"]] in failure["message"]


def test_the_gate_judges_commands_and_a_bad_line_proves_nothing():
    def gate(out, command, status, part=("--window", "solve")):
        cli(*SIM, *BRIEF, "--command", command, "-n", "solver", *part, "--out", out)
        return " ".join(cli("compare", "old", out, "--fail-above", "50%", status=status).stdout.split())

    gate("old", "sh solve 100", status=0)
    gate("slow", "sh solve 300", status=1)
    assert "measured part" in gate("whole", "sh solve 100", status=3, part=())
    assert "lines-skipped" in gate("bad", "sh solve 100; echo oops >> $POWERBENCH_MARKS", status=3)
    assert "“oops”" in cli("show", "bad").stdout


def test_stopping_ends_the_command_and_the_run_resumes_only_unchanged(monkeypatch):
    Path("job").write_text(
        'echo >> "$1"; sleep 0.1\nif [ $(wc -l < "$1") = 3 ]; then sleep 200 & echo $! > next; mv next pid; wait; fi\n'
    )
    Path("log").touch()
    with started(*SIM, *BRIEF, "--command", "sh job log", "--out", "run") as process:
        wait_until(Path("pid").exists)
        process.send_signal(signal.SIGTERM)
        assert "run --resume run" in process.communicate()[1]

    def has_ended():
        try:
            return psutil.Process(int(Path("pid").read_text())).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(has_ended)
    stopped = cli_json("show", "run")
    assert (stopped["complete"], stopped["failures"], stopped["cells"][0]["trials"]) == (False, [], 2)

    written_ns = os.stat("job").st_mtime_ns
    os.utime("job", ns=(0, 0))
    assert "job. Start a new run" in cli("run", "--resume", "run", status=1).stderr
    os.utime("job", ns=(0, written_ns))
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    resumed = cli_json("run", "--resume", "../run", "--no-report")
    assert (resumed["complete"], resumed["cells"][0]["trials"], len(Path("../log").read_text())) == (True, 3, 4)


@pytest.mark.parametrize("value", ["a  b", "", "*", "it's", '"', "$HOME", "$(touch ran)", "; touch ran", "{v}", "\\"])
def test_a_value_stays_text_wherever_it_stands(value):
    command = r"""printf '[%s]' {v} "<{v}>" '<{v}>' "it's {v}" "$(printf %s {v})" \"{v} ${v} \{v} {other}"""
    env = {**os.environ, "v": "own", **variables_of((("v", value),))}
    printed = subprocess.run(["sh", "-c", shell_script(command, ["v"])], env=env, capture_output=True, text=True).stdout
    words = [value, f"<{value}>", f"<{value}>", f"it's {value}", value, f'"{value}', "own", "{v}", "{other}"]
    assert (printed, Path("ran").exists()) == ("".join(f"[{word}]" for word in words), False)


def test_a_number_serves_in_arithmetic_and_is_no_file_descriptor():
    script = shell_script("echo $(( ({n} + 1) * {n} )) {n}>&1", ["n"])
    assert subprocess.check_output(["sh", "-c", script], env=variables_of((("n", 2),))) == b"6 2\n"


def test_lists_keep_their_spelling():
    lists = parameter_lists([("n", "1,-20"), ("id", "007,8"), ("shape", r"2\,3,4")])
    assert lists == {"n": [1, -20], "id": ["007", "8"], "shape": ["2,3", "4"]}


def test_a_lone_command_is_set_against_its_first_values():
    found = cli_json(*SIM, *BRIEF, "--command", "printf '%s\\n' {pattern} >> got", "-L", "pattern", "a b,;exit 1")
    assert set(Path("got").read_text().splitlines()) == {"a b", ";exit 1"}
    assert [cell["effect"] is None for cell in found["cells"]] == [True, False]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["-L", "n", "1,2"], "no command uses the parameter n"),
        (["-L", "n"], "a name and then its values"),
        (["-L", "a-b", "1"], "a parameter's name"),
        (["--command", "echo {n}", "-L", "n", "1,1"], "a value twice"),
        (["--command", "echo {n}", "-L", "n", ",".join(map(str, range(501)))], "the limit is 1,000"),
        (["--command", " "], "a command has 1 to"),
        (["-n", "a", "-n", "b"], "its own --command-name"),
        (["--baseline", "other"], "is none of the commands"),
        (["--runs", "2"], "--runs is a number from 3"),
        (["--runs", "3", "--max-s", "5"], "leave out --max-s"),
        (["--check"], "--check is only for a file"),
        (["kernels.py"], "either a file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_options_are_refused_before_anything_runs(arguments, words):
    done = cli(*SIM, "--command", "touch ran", *arguments, status=None)
    assert (done.returncode != 0, words in done.stderr) == (True, True), done.stderr
    assert not Path("ran").exists()
