import shlex
import shutil

import pytest

from tests.support.building import SYSTEM, build
from tests.support.jobs import ROOT, cli, succeeded
from tests.support.pages import code_blocks


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    if missing := [
        n
        for n in ("cmake", "mpicc", "mpifort", "gfortran")
        if not shutil.which(n, path=SYSTEM["PATH"])
    ]:
        pytest.skip(f"the system has no {missing[0]}")
    folder = tmp_path_factory.mktemp("with space")
    warnings = "--cmake-arg=-DCMAKE_C_FLAGS=-Wall -Wextra -Werror"
    (command,) = code_blocks("hosts.md", "sh")
    words = [folder if word == "DIR" else word for word in shlex.split(command, comments=True)]
    done = cli(*words[1:], warnings, env=SYSTEM)
    assert succeeded(done).stdout == f"{folder}\n"
    return folder


@pytest.fixture(scope="session")
def programs(installed, tmp_path_factory):
    return build(ROOT / "tests/adaptors/programs", tmp_path_factory.mktemp("build"), installed)
