"""`insitu-tune adaptor`"""

from pathlib import Path
from typing import Annotated

import typer

from insitu_tune.core import adaptors

app = typer.Typer(help="Build or find code that is compiled against other programs.")

_Name = Annotated[str, typer.Argument(help=f"One of: {', '.join(adaptors.NAMES)}.")]


@app.command()
def build(
    name: _Name,
    prefix: Annotated[
        Path | None,
        typer.Option(help="Where Viskores or VTK-m is. Default: CONDA_PREFIX, CMAKE_PREFIX_PATH."),
    ] = None,
    cmake_arg: Annotated[list[str] | None, typer.Option(help="For CMake; repeatable.")] = None,
) -> None:
    """Compile an adaptor, and print the library's path."""
    print(adaptors.build(name, prefix, cmake_arg or ()))


@app.command()
def path(name: _Name) -> None:
    """Print the folder of an adaptor's source."""
    print(adaptors.source_folder(name))
