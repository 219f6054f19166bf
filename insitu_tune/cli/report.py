"""`insitu-tune report`"""

from pathlib import Path
from typing import Annotated

import typer


def report(
    source: Annotated[
        list[Path],
        typer.Argument(help="Cycle logs, corpora, or the folder of `assess` or `validate`."),
    ],
    out: Annotated[Path, typer.Option(help="The HTML file to write.")] = Path("report.html"),
) -> None:
    """Write one self-contained HTML report."""
    from insitu_tune.reports.report import write_report

    write_report(source, out)
    print(out)
