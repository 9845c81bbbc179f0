"""The plans that have names."""

from powerbench.campaign.plan_schema import FlipEntry, GemmEntry, HoldEntry, PiEntry, PlanFile
from powerbench.records.plan import IDLE_STATES

BUILT_IN = {
    "quick": PlanFile(
        idle=list(IDLE_STATES),
        reference_every=0,
        pi=[PiEntry()],
        gemm=[
            GemmEntry(regime="full"),
            GemmEntry("8-sort-rows", 1.0, regime="full"),
            GemmEntry("11-sparsity", [0.5, 1.0], regime="full"),
        ],
    ),
    "idle": PlanFile(idle=list(IDLE_STATES), pi=[PiEntry()]),
    "nightly": PlanFile(
        rounds=3,
        idle=["no-context", "context"],
        reference_every=0,
        pi=[PiEntry()],
        gemm=[GemmEntry(sms="quarter"), GemmEntry(regime="full")],
        flip=[FlipEntry(bits=16)],
    ),
    "patterns": PlanFile(rounds=5, short_trials=True, idle=["context"], gemm=[GemmEntry("all", points=4)]),
    "paper": PlanFile(
        rounds=3, short_trials=True, idle=["context"], gemm=[GemmEntry("all")], hold=[HoldEntry()], flip=[FlipEntry()]
    ),
}
