"""Labels that say where and in which run a timing was taken."""

import os
import platform
import secrets
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

_NAME_VARIABLES = ("INSITU_TUNE_MACHINE", "NERSC_HOST", "LMOD_SYSTEM_NAME", "SLURM_CLUSTER_NAME")


@cache
def processor() -> str:
    """Name the processor's model."""
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text(errors="replace").splitlines():
            key, _, value = line.partition(":")
            if key.strip() in ("model name", "cpu"):
                return " ".join(value.split())
    return platform.processor() or platform.machine()


def machine() -> str:
    """Name the machine. The host name would not do: it changes with each allocation."""
    site = next(filter(None, map(os.environ.get, _NAME_VARIABLES)), None)
    return f"{site} ({processor()})" if site else processor()


def new_run_id() -> str:
    """Make an id that sorts by time, and that a spreadsheet leaves as text."""
    return f"run-{datetime.now(UTC):%Y%m%dT%H%M%S}-{secrets.token_hex(3)}"
