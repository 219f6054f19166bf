"""`insitu-tune launch`"""

import shlex
from typing import Annotated

import typer

from insitu_tune.cli import launchers
from insitu_tune.cli.options import count_option


def launch(
    command: Annotated[list[str], typer.Argument(help="After --, a program and its arguments.")],
    ranks: Annotated[int, count_option("How many MPI ranks.", 1)],
    launcher: Annotated[
        str | None, typer.Option(help="jsrun, srun, flux or mpiexec. Default: found by itself.")
    ] = None,
    nodes: Annotated[int | None, count_option("Spread the ranks over this many.", 1)] = None,
    gpus_per_rank: Annotated[int, count_option("Default: none.")] = 0,
    cores_per_rank: Annotated[int | None, count_option("Default: the launcher's.", 1)] = None,
    launcher_arg: Annotated[
        list[str] | None, typer.Option(help="One more word for the launcher; repeatable.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only print the line.")] = False,
) -> None:
    """Start a program's ranks with the machine's launcher."""
    job = launchers.Resources(ranks, nodes, gpus_per_rank, cores_per_rank)
    name = launcher or launchers.find_launcher()
    words = launchers.command_line(name, job, command, launcher_arg or ())
    if dry_run:
        print(shlex.join(words))
    else:
        launchers.exec_launcher(words)
