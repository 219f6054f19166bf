import importlib.util
import os
import shutil
from pathlib import Path

import pytest

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.pop("INSITU_TUNE", None)
os.environ.setdefault("MPIR_CVAR_ENABLE_HEAVY_YIELD", "1")  # MPICH's ranks outnumber the cores
if not shutil.which("nvidia-smi"):
    os.environ.setdefault("NUMBA_ENABLE_CUDASIM", "1")

# A test that captures standard error must not depend on whether the cache is cold.
importlib.import_module("insitu_tune.core.notices").note_once = lambda message: None

pytest.register_assert_rewrite("tests.support")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs everything, so there a skip means that its set-up is broken."""
    report = yield
    if report.skipped and os.environ.get("INSITU_TUNE_TEST_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"must not be skipped: {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session", autouse=True)
def _own_open_mpi_folder(tmp_path_factory):
    """Two of Open MPI's jobs at once can remove each other's top folder."""
    os.environ.update(OMPI_MCA_orte_tmpdir_base=str(tmp_path_factory.mktemp("mpi")))


@pytest.fixture
def real_fields():
    if not (folder := os.environ.get("INSITU_TUNE_TEST_FIELDS")):
        pytest.skip("INSITU_TUNE_TEST_FIELDS does not name a folder of real fields")
    return Path(folder)


@pytest.fixture
def cpu_cache(tmp_path):
    """The environment for a private cache, which holds the cpu kernel and no other."""
    from insitu_tune.advection.backend import jit

    jit.compile_all()
    unwanted = shutil.ignore_patterns("*.tmp.*", "_steady-*", "_unsteady-*", "_gather-*")
    folder = jit._cache_folder()
    shutil.copytree(folder, tmp_path / "cache" / folder.name, ignore=unwanted)
    return {"INSITU_TUNE_CACHE": str(tmp_path / "cache"), "NUMBA_CACHE_DIR": ""}


@pytest.fixture(params=["cpu", "viskores", "cuda"])
def kernel(request):
    from insitu_tune.core.adaptors import library_path

    if request.param == "viskores" and not library_path("viskores").exists():
        pytest.skip("the adaptor is not built: insitu-tune adaptor build viskores")
    if request.param == "cuda" and not importlib.util.find_spec("numba_cuda"):
        pytest.skip("insitu-tune[cuda] is not installed")
    return request.param


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    from tests.support.corpora import peaked_corpus

    return peaked_corpus(tmp_path_factory.mktemp("corpus") / "corpus.csv")
