"""The program of each rank that `jobs.on_ranks` starts."""

import pickle
import sys

from mpi4py import MPI


class Synchronous(MPI.Intracomm):
    """No send completes before it is received, so buffering hides no deadlock.

    Its duplicates are of this class too.
    """

    def Isend(self, buf, dest, tag=0):
        return self.Issend(buf, dest, tag)


if __name__ == "__main__":
    function, arguments, synchronous = pickle.loads(bytes.fromhex(sys.argv[1]))
    function(Synchronous(MPI.COMM_WORLD) if synchronous else MPI.COMM_WORLD, *arguments)
