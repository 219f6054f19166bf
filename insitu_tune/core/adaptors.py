"""Find and build the adaptors, which ship as source."""

import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from insitu_tune.core.atomic import check_writable, replacing
from insitu_tune.core.errors import InputError, InsituTuneError
from insitu_tune.core.folders import cache_root, fingerprint, shipped

NAMES = ("viskores", "c", "openfoam", "catalyst", "ascent")


def source_folder(name: str) -> Path:
    """Return the folder of an adaptor's source."""
    if name not in NAMES:
        raise InputError(f"unknown adaptor {name!r}; the adaptors are: {', '.join(NAMES)}")
    return shipped("adaptors") / name


def library_path(name: str) -> Path:
    """Return where this release's build of an adaptor belongs, whether or not it exists."""
    version = fingerprint(filter(Path.is_file, source_folder(name).rglob("*")), platform.machine())
    return cache_root() / f"{name}-{version}" / f"libinsitu_tune_{name}.so"


def build(name: str, prefix: Path | None = None, cmake_arguments: Sequence[str] = ()) -> Path:
    """Compile an adaptor with CMake, against the library installed under `prefix`."""
    library = library_path(name)
    with _built(name, library.parent, prefix, cmake_arguments) as folder, replacing(library) as new:
        shutil.copy(Path(folder, library.name), new)  # running jobs keep the file that they loaded
    return library


def install_c(
    folder: Path | None = None, prefix: Path | None = None, cmake_arguments: Sequence[str] = ()
) -> Path:
    """Build the C interface, for this Python and the MPI that CMake finds. Return its prefix."""
    toolchain = sys.executable, shutil.which("mpicc"), prefix, list(cmake_arguments)
    own = library_path("c").parent / fingerprint([], *toolchain)
    folder = (folder or own).resolve()
    _install("c", folder, folder, prefix, cmake_arguments)
    return folder


def install_openfoam(
    folder: Path | None = None, prefix: Path | None = None, cmake_arguments: Sequence[str] = ()
) -> Path:
    """Build the function object for the OpenFOAM whose environment is loaded. Return its path."""
    if not (usual := os.environ.get("FOAM_USER_LIBBIN")):
        raise InputError("FOAM_USER_LIBBIN is not set; load OpenFOAM's environment first")
    library = Path(folder or usual).resolve() / "libinsituTuneFunctionObject.so"
    check_writable(library)
    _install("openfoam", library.parent, library_path("openfoam").parent, prefix, cmake_arguments)
    return library


def linked_mpi(home: Path) -> list[str]:
    """Return the MPI libraries that the build whose log is in `home` took."""
    return re.findall("The MPI: (.+)", (home / "build.log").read_text(errors="replace"))


def _install(
    name: str, folder: Path, home: Path, prefix: Path | None, cmake_arguments: Sequence[str]
) -> None:
    """Build an adaptor that embeds this Python, and install it in `folder`."""
    definitions = [f"-DPython_EXECUTABLE={sys.executable}", f"-DCMAKE_INSTALL_PREFIX={folder}"]
    with _built(name, home, prefix, [*definitions, *cmake_arguments], target="install"):
        pass


@contextmanager
def _built(
    name: str, home: Path, prefix: Path | None, cmake_arguments: Sequence[str], target: str = "all"
) -> Iterator[str]:
    """Yield a finished build's folder. Its log is kept in `home`."""
    if not (source_folder(name) / "CMakeLists.txt").exists():
        raise InputError(f"{name} is a script and needs no build; see `adaptor path {name}`")
    check_writable(log := home / "build.log")
    if (cmake := shutil.which("cmake")) is None:
        raise InsituTuneError("cmake was not found; load its module, or run: pip install cmake")
    if prefix is not None and not prefix.is_dir():
        raise InputError(f"{prefix} is not a folder")
    definitions = []
    if root := (prefix.resolve() if prefix else os.environ.get("CONDA_PREFIX")):
        definitions.append(f"-DCMAKE_PREFIX_PATH={root}")
        if (nvcc := Path(root, "bin", "nvcc")).exists() and "CUDACXX" not in os.environ:
            definitions.append(f"-DCMAKE_CUDA_COMPILER={nvcc}")
    home.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, log.open("w") as output:
        configure = ["-S", str(source_folder(name)), "-B", folder, *definitions, *cmake_arguments]
        for arguments in (configure, ["--build", folder, "--target", target]):
            if subprocess.run([cmake, *arguments], stdout=output, stderr=output).returncode:
                raise InsituTuneError(f"building {name} failed: {_cause(log)} (see {log})")
        yield folder


def _cause(log: Path) -> str:
    """The first error in a build's output. CMake gives its text on the lines that follow."""
    lines = [*log.read_text(errors="replace").splitlines(), ""]
    for number, line in enumerate(lines):
        if line.startswith("CMake Error at"):
            return " ".join(" ".join(lines[number + 1 : lines.index("", number)]).split())
        if "error" in line.lower():
            return line.strip()
    return "no reason was given"
