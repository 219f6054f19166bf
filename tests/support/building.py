"""Build programs with the system's compilers, as a user would."""

import os
from pathlib import Path

import pytest

from tests.support.jobs import run, succeeded

SYSTEM = {"PATH": "/usr/local/bin:/usr/bin:/bin"}  # not the mpich wheel, which has no Fortran


def prefix_of(variable, what):
    if not (prefix := os.environ.get(variable)):
        pytest.skip(f"{variable} does not name the folder that {what} is in")
    return Path(prefix)


def build(source, folder, *prefixes, flags=(), env=SYSTEM):
    path = f"-DCMAKE_PREFIX_PATH={';'.join(map(str, prefixes))}"
    succeeded(run(["cmake", "-S", source, "-B", folder, path, *flags], env))
    succeeded(run(["cmake", "--build", folder], env, timeout=240))
    return folder
