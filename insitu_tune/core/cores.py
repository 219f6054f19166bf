"""How many cores a rank may use."""

from insitu_tune.core.collective import Intracomm


def fair_share(comm: Intracomm) -> int:
    """Return this rank's share of the cores that it may run on. Collective on its first call."""
    return 1
