"""A stand-in for Ascent, which runs the shipped actions. It needs Conduit, and not insitu_tune."""

import sys
import types
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "adaptors/ascent"


class Ascent:
    """Runs the script afresh each cycle, with a module that hands it the mesh.

    As in Ascent's source: an error is printed on rank 0 alone, or raised with `forward`, and that
    rank runs the script no more. `field_filtering` removes the fields that the actions do not name,
    except for Ascent's own ghost field, and fails if they name none.
    """

    def __init__(self, comm, *, field_filtering=False, forward=False):
        import conduit

        actions = conduit.Node()
        actions.parse((FOLDER / "ascent_actions.yaml").read_text(), "yaml")
        params = actions.child(0)["extracts"].child(0)["params"]
        self._script, self._kept = (FOLDER / params["file"]).read_text(), None
        if field_filtering:
            assert params["fields"].dtype().is_list()
            self._kept = {"ascent_ghosts", *(f.node().value() for f in params["fields"].children())}
        self._host = sys.modules["ascent_extract"] = types.ModuleType("ascent_extract")
        if comm is not None:
            self._host.ascent_mpi_comm_id = comm.py2f
        self._speaks, self._forward = comm is None or comm.rank == 0, forward
        self.main, self.has_failed = {"comm": "the simulation's own"}, False

    def execute(self, mesh):
        if self.has_failed:
            return
        for domain in mesh.children() if self._kept else ():
            for name in set(domain.node()["fields"].child_names()) - self._kept:
                domain.node()["fields"].remove_child(name)
        self._host.ascent_data = lambda: mesh
        try:
            exec(self._script, self.main)
        except Exception as error:
            self.has_failed = True
            if self._forward:
                raise
            if self._speaks:
                print(f"[Error] Ascent::execute {error}", file=sys.stderr, flush=True)
