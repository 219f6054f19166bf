"""`insitu-tune adaptor`"""

from pathlib import Path
from typing import Annotated

import typer

from insitu_tune.core import adaptors
from insitu_tune.core.errors import InputError
from insitu_tune.core.notices import note

app = typer.Typer(help="Build or find code that other programs link with or load.")

_Name = Annotated[str, typer.Argument(help=f"One of: {', '.join(adaptors.NAMES)}.")]


@app.command()
def build(
    name: _Name,
    prefix: Annotated[
        Path | None,
        typer.Option(
            help="Where Viskores, VTK-m or MPI is. Default: CONDA_PREFIX, CMAKE_PREFIX_PATH."
        ),
    ] = None,
    cmake_arg: Annotated[list[str] | None, typer.Option(help="For CMake; repeatable.")] = None,
    install: Annotated[
        Path | None,
        typer.Option(
            help="Where to put c or openfoam. Default: the cache for c, else FOAM_USER_LIBBIN."
        ),
    ] = None,
) -> None:
    """Compile an adaptor, and print where it is."""
    if name == "c":
        print(folder := adaptors.install_c(install, prefix, cmake_arg or ()))
        _note_mpi(folder)
    elif name == "openfoam":
        print(adaptors.install_openfoam(install, prefix, cmake_arg or ()))
        _note_mpi(adaptors.library_path(name).parent)
    elif install:
        raise InputError("only c and openfoam are installed; the others are kept in the cache")
    else:
        print(adaptors.build(name, prefix, cmake_arg or ()))


@app.command()
def path(name: _Name) -> None:
    """Print the folder of an adaptor's source."""
    print(adaptors.source_folder(name))


def _note_mpi(home: Path) -> None:
    for library in adaptors.linked_mpi(home):
        note(f"built against {library}; the simulation must use the same MPI")
