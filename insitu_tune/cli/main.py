"""The `insitu-tune` command, and how its failures reach the user."""

import io
import sys
import traceback
from contextlib import suppress
from typing import Annotated, NoReturn

import typer

import insitu_tune
from insitu_tune.cli import (
    adaptor,
    advection,
    demo,
    job,
    launch,
    models,
    prediction,
    signals,
    timing,
)
from insitu_tune.cli.options import spread_lists
from insitu_tune.core.errors import InputError, InsituTuneError, LogError, ModelError, describe

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
for command in (
    *(demo.demo, advection.advect, advection.ftle, advection.poincare, timing.sweep),
    *(models.assess, models.export, models.suggest, models.table, timing.validate, models.report),
    *(prediction.calibrate, prediction.predict),
):
    app.command()(command)
# Whatever follows the program's name is its own.
app.command(context_settings={"allow_interspersed_args": False})(launch.launch)
app.add_typer(adaptor.app, name="adaptor")

_PARALLEL_COMMANDS = (
    *("demo", "advect", "ftle", "poincare"),
    *("sweep", "validate", "calibrate", "predict"),
)
_WORKLOAD = ("--field", "--particles", "--steps", "--seeding")
_LIST_OPTIONS = {
    "sweep": (*_WORKLOAD, "--ranks"),
    "predict": ("--ranks",),
    "validate": (*_WORKLOAD, "--model", "--corpus"),
    "table": ("--particles", "--steps"),
    "advect": ("--until",),
    "ftle": ("--until",),
}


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
    command = arguments[0]
    if command == "adaptor":
        signals.end_by_exception()
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the locale cannot spell
    if {"--help", "--version"} & set(arguments):
        job.print_once()
    try:
        words = spread_lists(arguments, _LIST_OPTIONS.get(command, ()))
        status = app(words, prog_name="insitu-tune", standalone_mode=False)
        print(end="", flush=True)  # to hear of a full disk now, and not as Python exits
    except Exception as error:
        _fail(error, parallel=command in _PARALLEL_COMMANDS)
    if status:
        job.abort(status)
    sys.exit(0)


def _fail(error: Exception, parallel: bool) -> NoReturn:
    if hasattr(error, "format_message"):  # typer's own errors have no public base class
        message, status = " ".join(error.format_message().split()), 2
    elif isinstance(error, InsituTuneError | OSError | MemoryError):
        message = describe(error)
        status = 2 if isinstance(error, InputError | LogError | ModelError) else 1
    else:
        with suppress(OSError):
            traceback.print_exc()
        job.abort(1)
    # Our own errors are raised on every rank; the operating system's seldom are.
    shared = not isinstance(error, OSError | MemoryError)
    job.fail(f"insitu-tune: error: {message}", status, parallel, shared)
