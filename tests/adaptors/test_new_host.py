import numpy as np
from mpi4py import MPI

from tests.support.meshes import EVEN, assert_written, flow, write_config
from tests.support.pages import code_blocks


def test_the_pages_host(tmp_path, monkeypatch):
    monkeypatch.setenv("INSITU_TUNE_CONFIG", str(write_config(tmp_path, 'model = "none"')))
    exec(*code_blocks("hosts.md", "python"), script := {})
    velocity = np.stack(flow(*np.meshgrid(2 * EVEN, EVEN, EVEN, indexing="ij")), axis=-1)
    comm = MPI.COMM_SELF.Dup()
    for cycle in range(3):
        script["on_cycle"](comm.py2f(), velocity, (0, 0, 0), (0.25, 0.125, 0.125), cycle, cycle / 4)
    comm.Free()
    assert_written(tmp_path, [0, 2])
