"""What the manual's examples need."""

import h5py
import numpy as np
import pytest
import xarray

from tests.manual.examples import fewer
from tests.support.pages import code_blocks


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, with the files that the examples read."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "insitu-tune.toml").write_text(fewer(code_blocks("hook.md", "toml")[0]))
    with h5py.File("box.h5", "w") as file:
        file["velocity"] = np.ones((3, 4, 5, 6))
    wind = ("time", "y", "x"), np.ones((2, 4, 5))
    xarray.Dataset({"U": wind, "V": wind}, {"x": range(5), "y": range(4)}).to_netcdf("winds.nc")
    return tmp_path
