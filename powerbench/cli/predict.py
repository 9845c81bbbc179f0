"""`powerbench predict` estimates a GEMM's energy from a model."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from powerbench.cli import plan_options as shared
from powerbench.cli.common import JsonOption, json_or_text, note
from powerbench.core.errors import PowerbenchError


def predict(
    a: Annotated[str, Argument(help="A, M by K: a .npy, .npz or safetensors FILE[:NAME].")],
    b: Annotated[str, Argument(help="B, the weights, K by N.")],
    transpose_a: shared.TransposeA = False,
    transpose_b: shared.TransposeB = False,
    dtype: Annotated[str | None, Option(help="The type to multiply in. Default: the files'.")] = None,
    model: Annotated[
        Path | None, Option(help="From `model fit`. Default: the H100's, for fp16, bf16, fp8 or int8.")
    ] = None,
    regime: Annotated[
        str | None,
        Option(help="full or uncapped. Default: full, the whole chip, where the model knows it."),
    ] = None,
    sms: Annotated[int | None, Option(help="On so many multiprocessors: a multiple of 8 on an H100.")] = None,
    try_: Annotated[bool, Option("--try", help="Rank changes to the matrices by the energy saved.")] = False,
    out: Annotated[Path | None, Option(help="With --try: a folder for the changed matrices and a plan.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Predict a GEMM's energy from its inputs, with no GPU."""
    import msgspec

    from powerbench.store.files import new_directory
    from powerbench.workloads.gemm.model import text
    from powerbench.workloads.gemm.model.prediction import predict as predict_energy
    from powerbench.workloads.gemm.model.stored import model_for
    from powerbench.workloads.gemm.model.what_if import PLAN, try_changes
    from powerbench.workloads.gemm.user_operands import check_shapes, common_dtype, read_tensor

    if out is not None and not try_:
        raise PowerbenchError("--out is for the changed matrices. Give --try too.")
    a_tensor = read_tensor(a, transpose_a, "A")
    b_tensor = read_tensor(b, transpose_b, "B")
    check_shapes(a_tensor, b_tensor)
    fitted = model_for(dtype or common_dtype((a_tensor, b_tensor)), model)
    a_bits, a_conversion = a_tensor.bits(fitted.op.engine.dtype)
    b_bits, b_conversion = b_tensor.bits(fitted.op.engine.dtype)
    notes = [conversion for conversion in (a_conversion, b_conversion) if conversion]
    prediction = predict_energy(fitted, a_bits, b_bits, regime, sms)
    tried = try_changes(fitted, a_bits, b_bits, prediction, out and new_directory(out, "try")) if try_ else []
    model_facts = {name: msgspec.to_builtins(getattr(fitted, name)) for name in ("device", "simulated", "op", "error")}
    document = {**asdict(prediction), "model": model_facts, "notes": notes, "tries": list(map(asdict, tried))}
    print(json_or_text(as_json, lambda: document, lambda: text.render_prediction(fitted, prediction, notes, tried)))
    if out is not None:
        note(f"To measure them: powerbench run {shlex.quote(str(out / PLAN))}")
