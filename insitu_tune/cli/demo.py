"""`insitu-tune demo`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from insitu_tune.cli import job, options
from insitu_tune.core.atomic import check_writable
from insitu_tune.core.collective import together
from insitu_tune.core.errors import MissingExtraError
from insitu_tune.core.notices import note
from insitu_tune.core.settings import SETTINGS, Settings

if TYPE_CHECKING:
    from insitu_tune.workflows.demo import DemoCycle


def demo(
    ranks: Annotated[int | None, options.count_option("Ranks to start. Default: 2.", 1)] = None,
    out: Annotated[Path, typer.Option(help="The folder for the log and the report.")] = Path(
        "demo-output"
    ),
    cycles: Annotated[int, options.count_option("How many cycles to run.", 1)] = 120,
) -> None:
    """Run a small simulation with tuned advection, and measure the speedup."""
    comm = job.join(ranks, default=2)
    from insitu_tune.workflows.demo import run_demo

    log, report, leads = out / "cycles.jsonl", out / "report.html", comm.rank == 0
    with together(comm):
        if leads:
            check_writable(log)
            check_writable(report)
            if log.exists():
                note(f"going on from what the tuner learned in {log}")
            note(f"starting on {comm.size} rank(s); a first run compiles the kernel")
    done = []
    for number, cycle in enumerate(run_demo(log, cycles, comm)):
        done.append(cycle)
        if leads:
            _print_row(number, cycle)
    with together(comm):
        reported = leads and _write_report(log, report)
    if leads:
        print("\nTuned and default runs gave the same particles.")
        print(f"The cycle log is {log}{f', and its report is {report}' * reported}.")
        same = [c for c in done if c.decision and c.decision.settings == Settings()]
        if 0 < len(same) < len(done):
            print(f"Where the tuner kept the default, which shows the noise: {_speedup(same)}")
        print(f"Measured speedup over the default: {_speedup(done)}")


def _print_row(number: int, cycle: "DemoCycle") -> None:
    assert cycle.decision
    workload, chosen = cycle.workload, cycle.decision.settings.by_name()
    cells = [  # the heading, the least width and the value
        ("cycle", 5, number),
        ("particles", 9, f"{workload.particles:,}"),
        ("steps", 6, f"{workload.steps:,}"),
        ("seeding", 7, workload.seeding),
        *((s.label.split()[0], 5, s.spell(chosen[name])) for name, s in SETTINGS.items()),
        ("reason", 11, cycle.decision.reason),
        ("tuned ms", 8, f"{1e3 * cycle.tuned_seconds:.1f}"),
        ("default ms", 10, f"{1e3 * cycle.default_seconds:.1f}"),
    ]
    if number == 0:
        print(*(f"{heading:>{width}}" for heading, width, _ in cells))
    print(*(f"{value:>{max(width, len(heading))}}" for heading, width, value in cells), flush=True)


def _write_report(log: Path, report: Path) -> bool:
    try:
        from insitu_tune.reports.report import write_report
    except MissingExtraError as error:
        note(str(error))
        return False
    write_report([log], report)
    return True


def _speedup(cycles: "list[DemoCycle]") -> str:
    tuned = sum(cycle.tuned_seconds for cycle in cycles)
    default = sum(cycle.default_seconds for cycle in cycles)
    return f"{default / tuned:.2f}x ({tuned:.2f} s tuned, {default:.2f} s default)"
