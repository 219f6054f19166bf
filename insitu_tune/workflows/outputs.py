"""What a whole run writes and draws."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, Self

from insitu_tune import files
from insitu_tune.core.checks import check_types
from insitu_tune.core.errors import InputError
from insitu_tune.files.loading import LoadedField
from insitu_tune.files.output.parts import AnyResult
from insitu_tune.files.output.results import check_outputs, check_spared, is_series


class Outputs(NamedTuple):
    """The values of the flags --out, --plot, --wrap and --colour-by."""

    out: Path | None = None
    plot: Path | None = None
    wrap: bool = False
    colour_by: str | None = None

    @classmethod
    def taken_from(cls, options: dict[str, Any]) -> Self:
        out, plot, wrap, colour_by = (options.pop(name, None) for name in cls._fields)
        check_types(str | os.PathLike | None, "a path", out=out, plot=plot)
        check_types(bool | None, "true or false", wrap=wrap)
        check_types(str | None, "text", colour_by=colour_by)
        return cls(Path(out) if out else None, Path(plot) if plot else None, bool(wrap), colour_by)

    def check(self, log: Any, inputs: Iterable[Path], **result: Any) -> None:
        """Refuse what could not be written. `result` describes it, as for `check_outputs`."""
        if log and Path(log).resolve() in [path.resolve() for path in self[:2] if path]:
            raise InputError("the log must be a different file from the output and the plot")
        check_outputs(self.out, self.plot, colour_by=self.colour_by, **result)
        if self.out:
            check_spared(self.out, inputs)

    def series(self) -> "files.Series | None":
        return files.Series(self.out, wrap=self.wrap) if self.out and is_series(self.out) else None

    def finish(self, result: AnyResult, field: LoadedField) -> None:
        """Write the last result, unless a series has it, and draw it. Collective."""
        if self.out and not is_series(self.out):
            files.write_result(self.out, result, wrap=self.wrap)
        if self.plot:
            files.draw_result(
                self.plot,
                result,
                colour_by=self.colour_by,
                axis_names=field.axis_names,
                domain=field.domain,
                outlines=field.outlines,
                wrap=self.wrap,
            )
