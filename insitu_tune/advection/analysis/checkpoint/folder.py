"""The format of a checkpoint: a folder with a part for each rank, and a manifest that lists them.

The parts of each save have names of their own, and the manifest is replaced last, in one step.
So whenever a writer is killed, the folder holds the old checkpoint or the new one.
"""

import json
import os
import re
import secrets
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from insitu_tune.core.atomic import write_text, writing
from insitu_tune.core.checks import check_types
from insitu_tune.core.collective import Intracomm, on_root, together
from insitu_tune.core.errors import InputError, describe

FORMAT = 1
MANIFEST = "tracers.json"
_OURS = re.compile(r"part-[0-9a-f]{12}-\d+\.npz|\.insitu-tune-[0-9a-f]+\.part")

Facts = dict[str, Any]  # what JSON can hold, the same on every rank
Table = Mapping[str, NDArray[Any]]  # arrays by name
Tables = Iterable[tuple[str, Table]]  # each with its kind; a rank may have several of one kind


class Checkpoint(NamedTuple):
    """A checkpoint in memory, with the tables that were dealt to this rank, by kind."""

    path: Path
    facts: Facts
    tables: defaultdict[str, list[Table]]


def write_checkpoint(path: object, comm: Intracomm, facts: Facts, tables: Tables) -> None:
    """Write rank 0's facts and every rank's tables to rank 0's path. Collective."""
    folder, tag = on_root(comm, lambda: (_made(path), secrets.token_hex(6)))
    part = folder / f"part-{tag}-{comm.rank:05d}.npz"
    try:
        with together(comm), writing(part):
            entry = {"file": part.name, "checksum": _write_part(part, tables)}
        parts = comm.gather(entry)
        on_root(comm, lambda: _write_manifest(folder, {"format": FORMAT, **facts, "parts": parts}))
    except Exception:  # on every rank. If the disk is full, the simulation needs the room.
        with suppress(OSError):
            part.unlink()
        comm.Barrier()
        with suppress(OSError):
            folder.rmdir()
        raise


def read_facts(path: object, comm: Intracomm) -> tuple[Path, Facts]:
    """Return rank 0's path, made absolute, and the facts in its manifest. Collective."""
    return on_root(comm, lambda: (folder := _absolute(path), _read_manifest(folder)))


def read_checkpoint(folder: Path, facts: Facts, comm: Intracomm) -> Checkpoint:
    """Deal the parts out among the ranks, and read them. Collective."""
    tables: defaultdict[str, list[Table]] = defaultdict(list)
    with together(comm):
        for number, entry in enumerate(facts["parts"]):
            if number * comm.size // len(facts["parts"]) == comm.rank:
                with _reading(folder, entry["file"]):
                    for kind, table in _read_part(folder / entry["file"], entry["checksum"]):
                        tables[kind].append(table)
    return Checkpoint(folder, facts, tables)


def remove_checkpoint(folder: Path) -> None:
    """Remove a checkpoint's files, the manifest first, and the folder if that empties it."""
    (folder / MANIFEST).unlink(missing_ok=True)
    _remove_parts(folder, set())
    if not any(folder.iterdir()):
        folder.rmdir()


def _absolute(path: Any) -> Path:
    check_types(str | os.PathLike, "a folder's path", checkpoint=path)
    return Path(path).absolute()


def _made(path: object) -> Path:
    with writing(folder := _absolute(path)):
        if folder.exists() and not folder.is_dir():
            raise InputError(f"cannot write {folder}: it is a file, and a checkpoint is a folder")
        folder.mkdir(parents=True, exist_ok=True)
    return folder


def _write_part(path: Path, tables: Tables) -> int:
    """Write an .npz file as `numpy.savez` does, but a table at a time. Return its checksum."""
    checksum = 0
    with path.open("xb") as file:
        with zipfile.ZipFile(file, "w") as archive:
            for number, (kind, table) in enumerate(tables):
                for column, values in table.items():
                    name, array = f"{kind}/{number}/{column}", np.asarray(values, order="C")
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.lib.format.write_array(member, array, allow_pickle=False)
                    checksum = _summed(name, array, checksum)
        file.flush()
        os.fsync(file.fileno())
    return checksum


def _read_part(path: Path, expected: int) -> Tables:
    checksum, tables = 0, defaultdict[tuple[str, str], dict[str, Any]](dict)
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        for name in archive.files:
            kind, number, column = name.split("/", 2)
            tables[kind, number][column] = array = archive[name]
            checksum = _summed(name, array, checksum)
    if checksum != expected:
        raise InputError("its checksum is wrong")
    return [(kind, table) for (kind, _), table in tables.items()]


def _summed(name: str, array: NDArray[Any], checksum: int) -> int:
    """Add an array to a checksum. The archive's own miss a swapped part, or a shape that shrank."""
    head = f"{name} {array.dtype.str} {array.shape}".encode()
    return crc32(array.reshape(-1).view(np.uint8).data, crc32(head, checksum))


def _write_manifest(folder: Path, facts: Facts) -> None:
    write_text(folder / MANIFEST, json.dumps(facts | {"checksum": _sum_of(facts)}) + "\n")
    with suppress(OSError):  # the checkpoint is whole, whatever else is left beside it
        _remove_parts(folder, {entry["file"] for entry in facts["parts"]})


def _read_manifest(folder: Path) -> Facts:
    if not os.path.exists(folder / MANIFEST):
        why = f"it has no {MANIFEST}" if os.path.isdir(folder) else "there is no such folder"
        raise InputError(f"{folder} is not a whole checkpoint: {why}")
    with _reading(folder, MANIFEST):
        facts: Facts = json.loads((folder / MANIFEST).read_bytes())
        is_newer = facts["format"] > FORMAT
        if not is_newer and facts.pop("checksum") != _sum_of(facts):
            raise InputError("its checksum is wrong")
    if is_newer:
        raise InputError(
            f"the checkpoint {folder} has format {facts['format']}, but this release reads only "
            f"up to {FORMAT}; upgrade insitu-tune"
        )
    return facts


def _sum_of(facts: Facts) -> int:
    return crc32(json.dumps(facts, sort_keys=True).encode())


def _remove_parts(folder: Path, kept: set[str]) -> None:
    for name in set(filter(_OURS.fullmatch, os.listdir(folder))) - kept:
        (folder / name).unlink()


@contextmanager
def _reading(folder: Path, name: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # a damaged archive raises nearly anything
        state = "cannot be read" if isinstance(error, PermissionError) else "is damaged"
        raise InputError(f"the checkpoint {folder} {state}: {name}: {describe(error)}") from error
