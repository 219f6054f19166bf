"""What a model file says about itself, in its ONNX metadata."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

from insitu_tune.core.errors import ModelError
from insitu_tune.core.features import Features

FORMAT = 1
INPUT, OUTPUT = "features", "speedup"
_PREFIX = "insitu_tune."


@dataclass(frozen=True)
class Ranges:
    """What a model saw in training.

    Attributes:
        batch_size: The least and the greatest number; None if every run had "all".
        batch_per_step: The greatest ratio of a batch size to its run's step count.
        batch_all: Whether any run had "all".
    """

    particles: tuple[int, int]
    steps: tuple[int, int]
    batch_size: tuple[int, int] | None
    batch_per_step: float
    batch_all: bool
    delay_send: tuple[bool, ...]
    seeding: tuple[str, ...]

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        return cls(
            particles=_range(values["particles"]),
            steps=_range(values["steps"]),
            batch_size=None if values["batch_size"] is None else _range(values["batch_size"]),
            batch_per_step=float(values["batch_per_step"]),
            batch_all=bool(values["batch_all"]),
            delay_send=tuple(map(bool, values["delay_send"])),
            seeding=tuple(map(str, values["seeding"])),
        )


@dataclass(frozen=True)
class ModelCard:
    """A model's name, inputs and origin.

    Attributes:
        machine: The corpus's distinct `ranks`, `kernel` and `processor` values, as lists.
        corpus_sha256: The hash of the corpus files' bytes, in order.
        scores: Measures of its error, by name.
    """

    name: str
    features: Features
    ranges: Ranges
    machine: Mapping[str, list[Any]]
    corpus_sha256: str
    scores: Mapping[str, float]

    def to_metadata(self) -> dict[str, str]:
        values = {
            "format": FORMAT,
            "name": self.name,
            "features": self.features.names,
            "flow_fields": self.features.flow_fields,
            "ranges": asdict(self.ranges),
            "machine": self.machine,
            "corpus_sha256": self.corpus_sha256,
            "scores": self.scores,
        }
        return {_PREFIX + key: json.dumps(value) for key, value in values.items()}

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str]) -> Self:
        def value(key: str) -> Any:
            return json.loads(metadata[_PREFIX + key])

        if _PREFIX + "format" not in metadata:
            raise ModelError("it was not written by `insitu-tune export`")
        try:
            if value("format") != FORMAT:
                raise ModelError(f"it has format {value('format')}; this release reads {FORMAT}")
            features = Features(tuple(value("flow_fields")))
            if value("features") != features.names:
                raise ModelError(f"it reads features that are unknown here: {value('features')}")
            machine = {key: list(values) for key, values in value("machine").items()}
            ranges = Ranges.from_json(value("ranges"))
            return cls(
                value("name"), features, ranges, machine, value("corpus_sha256"), value("scores")
            )
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ModelError(f"its metadata is damaged ({error!r})") from error


def _range(pair: Any) -> tuple[int, int]:
    low, high = map(int, pair)
    if not 1 <= low <= high:
        raise ValueError(f"{pair} is not a range")
    return low, high
