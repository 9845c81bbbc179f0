"""The GPUs that a window counts when it names none, or names `current` or `all`."""

import pytest

from tests.meter.test_measure import check

FOUR = [{"watts": watts} for watts in (100, 200, 300, 400)]
HELPERS = """
    from types import SimpleNamespace as Fake
    def window(**device):
        with measure(sync=False, **device) as found:
            pass
        return "".join(found.devices), Flag.SEVERAL_RANKS in found.flags
    def use(contexts, current=0):
        cuda = Fake(is_initialized=lambda: True, device_count=lambda: 4, current_device=lambda: current)
        sys.modules["torch"] = Fake(cuda=cuda, _C=Fake(_cuda_hasPrimaryContext=contexts.__contains__))
"""
LAUNCHERS = {
    "torchrun": {"LOCAL_RANK": "2", "LOCAL_WORLD_SIZE": "4", "WORLD_SIZE": "8"},
    "DeepSpeed": {"LOCAL_RANK": "2", "LOCAL_SIZE": "4", "WORLD_SIZE": "4"},
    "Lightning": {"LOCAL_RANK": "2", "NODE_RANK": "0", "WORLD_SIZE": "4"},
    "Open MPI": {"OMPI_COMM_WORLD_LOCAL_RANK": "2", "OMPI_COMM_WORLD_LOCAL_SIZE": "4"},
    "--gpu-bind=none": {
        "SLURM_LOCALID": "2",
        "SLURM_STEP_TASKS_PER_NODE": "4",
        "SLURM_GPUS_PER_TASK": "1",
        "SLURM_TRES_BIND": "gres/gpu:none",
    },
}


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_a_rank_counts_its_own_gpu(launcher):
    code = """
    assert (window(), window(device="all")) == (("2", False), ("0123", False))
    use({3})
    assert window() == window(device="current") == ("3", False)
    use({0, 1}, current=1)
    assert window() == ("1", False)
    """
    check(HELPERS + code, cards=FOUR, **LAUNCHERS[launcher])


def test_a_rank_may_have_several_gpus_and_a_lone_process_counts_all():
    code = """
    use({2, 3}, current=3)
    assert (window(), window(device="current")) == (("0123", False), ("3", False))
    os.environ.update(LOCAL_RANK="1", LOCAL_WORLD_SIZE="2")
    assert window() == ("23", False)
    """
    check(HELPERS + code, cards=FOUR)


def test_a_child_of_multiprocessing_counts_the_gpu_that_it_uses_or_is_flagged():
    code = """
    import multiprocessing
    def rank(number):
        before = window()
        use({number})
        return before, window()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.map(rank, [2]) == [(("0123", True), ("2", False))]
    """
    check(HELPERS + code, cards=FOUR)


def test_ranks_that_share_one_gpu_are_flagged():
    check(HELPERS + '    assert window() == ("0", True)', cards=FOUR[:1], LOCAL_RANK="0", LOCAL_WORLD_SIZE="2")


def test_the_current_gpu_goes_by_its_uuid_where_cuda_counts_unlike_cards_in_another_order():
    code = """
    from powerbench.sensors import cards
    slow, fast = cards.nvml_cards()[0]
    cards._ask_cuda = lambda _: [{"name": x.name, "pci": x.pci, "uuid": x.uuid[4:]} for x in (fast, slow)]
    use({0})
    with measure(device="current", sync=False) as current:
        time.sleep(0.1)
    assert round(current.power_w) == 400
    """
    unlike = [{"name": "NVIDIA T400", "watts": 8}, {"name": "NVIDIA RTX 4090", "watts": 400}]
    check(HELPERS + code, cards=unlike, CUDA_DEVICE_ORDER="FASTEST_FIRST")
