import powerbench
from tests.support import ROOT, cli


def test_the_public_names():
    names = {"Energy", "Flag", "Measurement", "PowerbenchError", "Repeated", "Run", "load", "measure", "run"}
    names |= {"bench", "benchmark", "bit_metrics", "pattern", "recording", "Profile", "profile"}
    assert {getattr(powerbench, name).__name__ for name in powerbench.__all__} == names


def test_run_returns_what_load_reads():
    run = powerbench.run("idle", device="sim")
    loaded = powerbench.load(run.path)
    assert run.cells.equals(loaded.cells)
    assert list(run.cells.trials) == [1, 1, 4, 4]
    assert run.cells.simulated.all()
    assert run.cells.energy_per_op_j.isna().tolist() == [True, True, True, False]
    assert run.trials.groupby("workload").power_w.mean()["pi"] == run.cells.power_w[3]
    assert run.readings.query("channel == 'sample_w'").value.between(65, 500).all()


def test_the_readme_shows_the_stored_h100_run():
    table = cli("show", ROOT / "results" / "h100-quick").stdout.split("\n\n")[1]
    assert "GEMM, all zeros" in table
    assert table in (ROOT / "README.md").read_text(encoding="utf-8")
