"""The model format: a card in the ONNX metadata, and a checksum of the graph."""

import json
import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any, Self

from insitu_tune.core.checks import as_amount, as_count
from insitu_tune.core.errors import ModelError, describe
from insitu_tune.core.features import Features, WideFeatures, device_of

FORMAT = 1
INPUT, OUTPUT, UNCERTAINTY = "features", "speedup", "uncertainty"
# What reading JSON of the wrong shape or size may raise.
MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
_PREFIX = "insitu_tune."


@dataclass(frozen=True)
class Ranges:
    """What a model saw in training.

    Attributes:
        batch_size: The least and the greatest number; None if every run had "all".
        batch_per_step: The greatest ratio of a batch size to its run's step count.
        batch_all: Whether any run had "all".
        launch_size: As `batch_size`.
        balance: Its values in the runs, as for `delay_send`.
    """

    particles: tuple[int, int]
    steps: tuple[int, int]
    batch_size: tuple[int, int] | None
    batch_per_step: float
    batch_all: bool
    delay_send: tuple[bool, ...]
    seeding: tuple[str, ...]
    launch_size: tuple[int, int] | None = None
    balance: tuple[bool, ...] = (False,)

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        return cls(
            particles=_range(values["particles"]),
            steps=_range(values["steps"]),
            batch_size=None if values["batch_size"] is None else _range(values["batch_size"]),
            batch_per_step=as_amount(values["batch_per_step"], "batch_per_step"),
            batch_all=bool(values["batch_all"]),
            delay_send=tuple(map(bool, values["delay_send"])),
            seeding=tuple(map(str, values["seeding"])),
            launch_size=_range(values["launch_size"]) if values.get("launch_size") else None,
            balance=tuple(map(bool, values.get("balance", cls.balance))),
        )


@dataclass(frozen=True)
class Simulated:
    """How many of a model's samples were replays, and how far its real runs reach.

    Attributes:
        real_machine: As `ModelCard.machine`, of the real runs alone.
        real_work: The most particles times steps of a real run; 0 if there was none.
        real_waiting: Whether real runs gave their idle share.
    """

    samples: int
    real_machine: Mapping[str, list[Any]]
    real_work: int
    real_waiting: bool

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        return cls(
            as_count(values["samples"], "samples"),
            _machine(values["real_machine"]),
            as_count(values["real_work"], "real_work"),
            bool(values["real_waiting"]),
        )


@dataclass(frozen=True)
class ModelCard:
    """A model's name, inputs and origin.

    Attributes:
        machine: The corpus's distinct `ranks`, `kernel` and `processor` values, as lists.
        corpus_sha256: The hash of the corpus files' bytes, in order.
        scores: Measures of its error, by name.
        corpus_rank_seconds: The real runs' seconds times ranks, if they have times.
        simulated: None if all of the corpus's runs were real.
    """

    name: str
    features: Features | WideFeatures
    ranges: Ranges
    machine: Mapping[str, list[Any]]
    corpus_sha256: str
    scores: Mapping[str, float]
    corpus_rank_seconds: float | None = None
    simulated: Simulated | None = None

    @property
    def real_machine(self) -> Mapping[str, list[Any]]:
        return self.simulated.real_machine if self.simulated else self.machine

    @property
    def usual_ranks(self) -> int | None:
        """The ranks of a job that gives none: the most of a real run, or else of any."""
        return max(self.real_machine.get("ranks") or self.machine.get("ranks") or [], default=None)

    def only_replayed(self, ranks: int | None, device: str | None) -> bool:
        """Whether the model knows a job's device, or the nearest ranks, only from replays."""
        if not self.simulated:
            return False
        real, seen = self.real_machine, self.machine.get("ranks")
        if ranks and seen and min(max(ranks, min(seen)), max(seen)) not in real.get("ranks", ()):
            return True
        anywhere, in_real = (
            any((device_of(name) == "gpu") == (device == "gpu") for name in each.get("kernel", ()))
            for each in (self.machine, real)
        )
        return anywhere and not in_real

    @property
    def knows_balance(self) -> bool:
        return isinstance(self.features, WideFeatures) and self.features.balance

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "name": self.name,
            "features": self.features.names,
            "flow_fields": self.features.flow_fields,
            "ranges": asdict(self.ranges),
            "machine": self.machine,
            "corpus_sha256": self.corpus_sha256,
            "scores": self.scores,
            "corpus_rank_seconds": self.corpus_rank_seconds,
        } | ({"simulated": asdict(self.simulated)} if self.simulated else {})

    def to_metadata(self) -> dict[str, str]:
        return {_PREFIX + key: json.dumps(value) for key, value in self.to_json().items()}

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        with _explained():
            if values["format"] != FORMAT:
                raise ModelError(f"it has format {values['format']}; this release reads {FORMAT}")
            papers = Features(tuple(map(str, values["flow_fields"])))
            known = papers, WideFeatures.with_groups_of(values["features"])
            features = next((each for each in known if each.names == values["features"]), None)
            if features is None:
                raise ModelError(f"it reads features that are unknown here: {values['features']}")
            cost = values.get("corpus_rank_seconds")
            return cls(
                str(values["name"]),
                features,
                Ranges.from_json(values["ranges"]),
                _machine(values["machine"]),
                str(values["corpus_sha256"]),
                {name: float(score) for name, score in values["scores"].items()},
                None if cost is None else as_amount(cost, "corpus_rank_seconds"),
                Simulated.from_json(values["simulated"]) if "simulated" in values else None,
            )

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str]) -> Self:
        if _PREFIX + "format" not in metadata:
            raise ModelError("it was not written by `insitu-tune export`")
        with _explained():
            ours = {key: text for key, text in metadata.items() if key.startswith(_PREFIX)}
            values = {key.removeprefix(_PREFIX): json.loads(text) for key, text in ours.items()}
        return cls.from_json(values)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except MALFORMED as error:
        raise ModelError(f"its metadata is damaged ({describe(error)})") from error


def _range(pair: Any) -> tuple[int, int]:
    low, high = (as_count(end, "the end of a range", minimum=1) for end in pair)
    if low > high:
        raise ValueError(f"{pair} is not a range")
    return low, high


def _machine(values: Mapping[str, Any]) -> dict[str, list[Any]]:
    return {key: _labels(key, labels) for key, labels in values.items()}


def _labels(key: str, labels: Any) -> list[Any]:
    if key == "ranks":
        return [as_count(count, "ranks", minimum=1) for count in labels]
    return [str(label) for label in labels]


_CHECKSUM = re.compile(rb"insitu-tune crc32 ([0-9a-f]{8}) of ([0-9]{1,10}) bytes")
_FIELD_HEAD = 2  # bytes of tag and length, between the fields that are summed and the doc string


def add_checksum(graph: Any) -> None:
    """Put a checksum in the doc string of a finished `onnx.GraphProto`."""
    fields = type(graph)(node=graph.node, name=graph.name, initializer=graph.initializer)
    content = fields.SerializeToString()
    graph.doc_string = f"insitu-tune crc32 {zlib.crc32(content):08x} of {len(content)} bytes"


def verify_checksum(content: bytes) -> None:
    """Refuse a model file whose graph has a checksum, and does not match it.

    onnxruntime trusts the attributes of its `ai.onnx.ml` operators: one wrong bit can send it round
    a forest's nodes for ever. So this check comes before it sees the file, and needs no parser.
    """
    if found := _CHECKSUM.search(content):
        end = found.start() - _FIELD_HEAD
        if zlib.crc32(content[max(end - int(found[2]), 0) : end]) != int(found[1], 16):
            raise ModelError("its graph has been damaged or changed since it was exported")
