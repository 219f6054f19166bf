"""Find and build the adaptors, which ship as source."""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from insitu_tune.core.atomic import check_writable, replacing
from insitu_tune.core.cache import cache_root, fingerprint
from insitu_tune.core.errors import InputError, InsituTuneError
from insitu_tune.core.shipped import shipped

NAMES = ("viskores", "c", "catalyst", "ascent")


def source_folder(name: str) -> Path:
    """Return the folder of an adaptor's source."""
    if name not in NAMES:
        raise InputError(f"unknown adaptor {name!r}; the adaptors are: {', '.join(NAMES)}")
    return shipped("adaptors") / name


def library_path(name: str) -> Path:
    """Return where this release's build of an adaptor belongs, whether or not it exists."""
    version = fingerprint(filter(Path.is_file, source_folder(name).iterdir()), platform.machine())
    return cache_root() / f"{name}-{version}" / f"libinsitu_tune_{name}.so"


def build(
    name: str,
    prefix: Path | None = None,
    cmake_arguments: Sequence[str] = (),
    install: Path | None = None,
) -> Path:
    """Compile an adaptor with CMake, against the library installed under `prefix`.

    Return the viskores library, or the folder in which the C interface was installed.
    """
    library = library_path(name)
    if not (source_folder(name) / "CMakeLists.txt").exists():
        raise InputError(f"{name} is a script and needs no build; see `adaptor path {name}`")
    if prefix is not None and not prefix.is_dir():
        raise InputError(f"{prefix} is not a folder")
    if install and name != "c":
        raise InputError(f"only the C interface is installed; {name} is kept in the cache")
    log = (install or library.parent).resolve() / "build.log"
    check_writable(log)
    definitions = []
    if root := (prefix.resolve() if prefix else os.environ.get("CONDA_PREFIX")):
        definitions.append(f"-DCMAKE_PREFIX_PATH={root}")
        if (nvcc := Path(root, "bin", "nvcc")).exists() and "CUDACXX" not in os.environ:
            definitions.append(f"-DCMAKE_CUDA_COMPILER={nvcc}")
    with tempfile.TemporaryDirectory() as folder:
        configure = ["-S", str(source_folder(name)), "-B", folder, *definitions]
        if name == "c":
            configure += [f"-DPython_EXECUTABLE={sys.executable}"]
            configure += [f"-DCMAKE_INSTALL_PREFIX={log.parent}"]
            _cmake(name, log, [*configure, *cmake_arguments], ["--build", folder, "-t", "install"])
            return log.parent
        _cmake(name, log, [*configure, *cmake_arguments], ["--build", folder])
        with replacing(library) as scratch:  # running jobs keep the file that they loaded
            shutil.copy(Path(folder, library.name), scratch)
    return library


def _cmake(name: str, log: Path, *calls: Sequence[str]) -> None:
    if (cmake := shutil.which("cmake")) is None:
        raise InsituTuneError("cmake was not found; load its module, or run: pip install cmake")
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("w") as output:
        for arguments in calls:
            if subprocess.run([cmake, *arguments], stdout=output, stderr=output).returncode:
                raise InsituTuneError(f"building {name} failed: {_cause(log)} (see {log})")


def _cause(log: Path) -> str:
    """The first error in a build's output. CMake gives its text on the lines that follow."""
    lines = [*log.read_text(errors="replace").splitlines(), ""]
    for number, line in enumerate(lines):
        if line.startswith("CMake Error at"):
            return " ".join(" ".join(lines[number + 1 : lines.index("", number)]).split())
        if "error" in line.lower():
            return line.strip()
    return "no reason was given"
