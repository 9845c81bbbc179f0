"""A made-up table of costs with round numbers, for the tests of floors."""

from powerbench.campaign.rig import choose_rig
from powerbench.core.costs import CostTable, ResourceCost
from powerbench.store.cost_tables import own_costs_path, save_costs

L2_BYTES = 1 << 16


def _cost(random_j, per_s, **traffic):
    """Zeros cost half, and random data toggles 40% of its bits, which normal fp32 numbers exceed."""
    return ResourceCost(
        random_j=random_j, zeros_j=random_j / 2, random_per_s=per_s, zeros_per_s=per_s, toggle_share=0.4, **traffic
    )


TABLE = CostTable(
    device="Simulated GPU",
    power_limit_w=700.0,
    measured_on="2000-01-01",
    idle_w=100.0,
    l2_bytes=L2_BYTES,
    resources={
        "memory-read": _cost(1e-8, 2e10),
        "memory-write": _cost(8e-9, 2e10),
        "l2-read": _cost(2e-9, 1e11),
        "l2-write": _cost(3e-9, 1e11),
        "vector-fp32": _cost(4e-9, 1e11),
        "tensor-tf32": _cost(2e-9, 4e11),
        "tensor-bf16": _cost(1e-9, 1e12, read_bytes=0.01, written_bytes=0.005),
    },
)


def give_sim_its_costs():
    """Store the table as the simulated GPU's own, and return its file."""
    path = own_costs_path(choose_rig("sim", None).device)
    save_costs(path, TABLE)
    return path
