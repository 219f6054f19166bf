"""Load balancing: ranks that would wait copy windows of busy ranks' blocks, and share the work.

`balancer.py` has the steps in order. `windows.py`, `shares.py` and `plan.py` decide, with no MPI
and no clock.
"""
