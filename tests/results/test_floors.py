"""The floor of some bytes and flops, and the floors that `bench` gives."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import powerbench
from powerbench.core.costs import Demand, Transfer
from powerbench.results.floors import floor_of
from powerbench.usercode.demands import toggle_share
from tests.cost_tables import L2_BYTES, TABLE, give_sim_its_costs


def floor(read=0, written=0, toggles=0.5, working_set=1e12, **arithmetic):
    reads, writes = (
        Transfer(size_bytes=size, working_set_bytes=working_set, toggle_share=toggles) for size in (read, written)
    )
    return floor_of(Demand(reads=reads, writes=writes, flop_toggle_share=toggles, **arithmetic), TABLE)


def test_bytes_cost_their_joules_and_idle_power_for_their_time():
    assert floor(read=2e9, written=1e9) == (pytest.approx(20 + 8 + 100 * 0.15), pytest.approx(0.15), "memory")
    assert floor(read=2e9, toggles=0).energy_j == pytest.approx(10 + 10)
    assert floor(read=2e9, toggles=0.2).energy_j == pytest.approx(15 + 10)


def test_bytes_leave_l2_between_one_and_two_times_its_size():
    floors = [floor(read=1e9, working_set=fills * L2_BYTES) for fills in (0.5, 1, 1.5, 2, 9)]
    assert [each.energy_j for each in floors] == pytest.approx([3, 3, 9, 15, 15])
    assert (floors[0].bound, floors[-1].bound) == ("l2", "memory")


def test_the_gemm_that_was_measured_is_exactly_at_its_floor():
    same = floor(read=1e10, written=5e9, flops=1e12, flop_type="bf16")
    assert (same.energy_j, same.bound) == (pytest.approx(1000 + 100), "tensor-bf16")


def test_flops_go_to_the_cheapest_unit_that_their_type_allows():
    bounds = {flop_type: floor(flops=1e9, flop_type=flop_type).bound for flop_type in ("fp32", "tf32", None)}
    assert bounds == {"fp32": "vector-fp32", "tf32": "tensor-tf32", None: "tensor-bf16"}
    assert (floor(read=1e9, flops=1e9, flop_type="fp8"), floor()) == (None, None)


@given(st.floats(1, 1e12), st.floats(1, 1e12), st.floats(0, 1), st.floats(0, 3 * L2_BYTES), st.floats(1, 10))
def test_a_floor_never_falls_as_the_work_grows(read, flops, toggles, working_set, factor):
    work = {"read": read, "flops": flops, "toggles": toggles, "working_set": working_set}
    least_j = floor(**work, flop_type="bf16").energy_j
    for name, amount in work.items():
        assert floor(**work | {name: factor * amount}, flop_type="bf16").energy_j >= least_j * (1 - 1e-12)


def test_toggles_are_those_of_neighbours_in_memory():
    words = np.random.default_rng(0).integers(2**32, size=(300, 500), dtype=np.uint32)
    equal_in_rows = np.ascontiguousarray(np.broadcast_to(words[:, :1], words.shape))
    shares = [toggle_share(array) for array in (words, words.ravel(), words & 0xFFFF, equal_in_rows, equal_in_rows.T)]
    assert shares == pytest.approx([0.5, 0.5, 0.25, 0, 0], abs=0.01)
    assert toggle_share(np.float32(1)) == toggle_share(np.empty((0, 3))) == 0


def bench_of_streams(out):
    """Each op reads 1 MB and writes as much. On random data, its floor is 18 mJ and 0.1 ms of idle power."""

    def negating(values, seconds):
        def op():
            return -values

        op.sim_cost = seconds, 180.0
        return op, {"bytes": 2 * values.nbytes}

    random = np.random.default_rng(0).standard_normal(250_000, dtype=np.float32)
    ops = {"tight": negating(random, 1e-4), "slow": negating(random, 3e-4), "zeros": negating(0 * random + 0, 1e-4)}
    return powerbench.bench(ops, device="sim", max_s=1, out=out)


def test_bench_ranks_ops_by_the_joules_above_their_floors_and_keeps_the_costs_with_the_run():
    costs_file = give_sim_its_costs()
    bench_of_streams("run")
    costs_file.unlink()
    run = powerbench.load("run")
    cells = run.cells.set_index("name")
    assert list(cells.floor_j) == pytest.approx([0.028, 0.028, 0.019])
    assert list(cells.above_floor_j) == pytest.approx(list(cells.energy_per_op_j - cells.floor_j))
    ranked = str(run).partition("most above their floors")[2]
    assert ranked.index("slow") < ranked.index("zeros") < ranked.index("tight")
    assert f"slow: {cells.floor_ratio['slow']:.1f} times its floor" in ranked


def test_a_card_with_no_costs_gets_no_floor():
    run = bench_of_streams("run")
    assert run.cells.floor_j.isna().all()
    assert "floor" not in str(run)


def test_counts_that_overstate_the_work_are_pointed_out():
    give_sim_its_costs()
    a = np.ones((8, 8), np.float32)

    def product():
        return a @ a

    product.sim_cost = 1e-4, 100.0
    run = powerbench.bench(product, counts={"flops": 1e9}, device="sim", max_s=1)
    assert list(run.cells.floor_bound) == ["tensor-tf32"]
    assert "Under the floor: op." in str(run)


def test_damaged_costs_get_one_error():
    give_sim_its_costs().write_text('{"device": 1}')
    with pytest.raises(powerbench.PowerbenchError, match=r"is damaged.*powerbench run costs"):
        bench_of_streams("run")
