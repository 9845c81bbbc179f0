"""The commands that run a plan share these options."""

from pathlib import Path
from typing import Annotated

from typer import Option

Out = Annotated[Path | None, Option(help="The run directory. Default: a new one under runs/.")]
DryRun = Annotated[bool, Option("--dry-run", help="Print what it would measure, its memory and its time.")]
Report = Annotated[bool, Option(help="Write report.html into the run.")]
Rounds = Annotated[int | None, Option(help="How many times everything is measured.")]
Dtype = Annotated[str | None, Option(help="fp64, fp32, tf32, fp16, bf16, fp8 or int8. Default: the device's first.")]
Unit = Annotated[str | None, Option(help="tensor, or simt for no tensor cores. Default: tensor, where it can be.")]
Kernel = Annotated[str | None, Option(help="cublas, or tiled for our own. Default: cublas, where it can be.")]
Accumulate = Annotated[str | None, Option(help="fp16 to sum fp16 products in fp16. Default: fp32.")]
Size = Annotated[str | None, Option(help="The side of the matrices. Default: 2048; 256 on a CPU.")]
Regime = Annotated[
    str | None,
    Option(help="uncapped: on so little of the chip that it stays below its power limit. full: on all of it."),
]
Sms = Annotated[
    str | None, Option(help="Use so many multiprocessors, in place of finding how many stay below the power limit.")
]
TransposeA = Annotated[bool, Option("--transpose-a", help="A's file is K by M.")]
TransposeB = Annotated[bool, Option("--transpose-b", help="B's file is N by K, as a linear layer's is.")]
