"""`powerbench model` has the command that fits a model of GEMM energy."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from powerbench.cli.common import JsonOption, json_or_text, note

app = Typer(
    help="Fit a model of GEMM energy to your own runs, for `predict`.", no_args_is_help=True, rich_markup_mode=None
)


@app.command()
def fit(
    runs: Annotated[list[Path], Argument(help="A run of `training`, and of `shapes` for other shapes and regimes.")],
    out: Annotated[Path | None, Option(help="The model's file. Default: a new model.json here.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Fit a model to stored runs, and give its error.

    The error is on patterns and shapes that the fit has not seen.
    """
    import msgspec

    from powerbench.results.derive import derive
    from powerbench.store.checksums import as_file
    from powerbench.store.files import unused_name, write_output
    from powerbench.store.reader import open_run
    from powerbench.workloads.gemm.model import text
    from powerbench.workloads.gemm.model.learning import learn

    results = [derive(open_run(path)) for path in runs]
    note("Making each trial's inputs again. At 2048³ that takes a few minutes.")
    model = learn(results)
    out = out or unused_name(Path("model.json"))
    document = {"model": str(out), **msgspec.to_builtins(model), "watts": text.watts(model)}
    print(json_or_text(as_json, lambda: document, lambda: text.render_model(model)))
    write_output(out, as_file(model))
    note(f"Stored in {out}")
