"""The `insitu-tune` command, and how its failures reach the user."""

import sys
import traceback
from typing import Annotated, NoReturn

import typer

import insitu_tune
from insitu_tune.cli import adaptor, advect, demo, export, job, suggest, sweep
from insitu_tune.cli.options import LIST_OPTIONS, spread_lists
from insitu_tune.core.errors import InputError, InsituTuneError, ModelError, describe

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
for command in (demo.demo, advect.advect, sweep.sweep, export.export, suggest.suggest):
    app.command()(command)
app.add_typer(adaptor.app, name="adaptor")

_PARALLEL_COMMANDS = ("demo", "advect", "sweep")


@app.callback(invoke_without_command=True)
def _top(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Tune in-situ particle advection."""
    if version:
        print(f"insitu-tune {insitu_tune.__version__}")
        raise typer.Exit


def main() -> NoReturn:
    """Run a command. Bad input ends it with one line and status 2."""
    arguments = sys.argv[1:] or ["--help"]
    if arguments[0] == "sweep":
        arguments = spread_lists(arguments, LIST_OPTIONS)
    try:
        status = app(arguments, prog_name="insitu-tune", standalone_mode=False)
    except Exception as error:
        if hasattr(error, "format_message"):  # typer's own errors have no public base class
            message, status = " ".join(error.format_message().split()), 2
        elif isinstance(error, InsituTuneError | OSError | MemoryError):
            message, status = (
                describe(error),
                2 if isinstance(error, InputError | ModelError) else 1,
            )
        else:
            traceback.print_exc()
            job.abort(1)
        job.fail(f"insitu-tune: error: {message}", status, arguments[0] in _PARALLEL_COMMANDS)
    if status:  # an interrupt, which the other ranks may not have had
        job.abort(status)
    sys.exit(0)
