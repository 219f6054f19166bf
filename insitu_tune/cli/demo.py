"""`insitu-tune demo`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from insitu_tune.cli import job, options
from insitu_tune.core.atomic import check_writable
from insitu_tune.core.collective import together
from insitu_tune.core.errors import MissingExtraError
from insitu_tune.core.notices import note
from insitu_tune.core.settings import Settings

if TYPE_CHECKING:
    from insitu_tune.workflows.demo import DemoCycle

_HEADINGS = ("cycle", "particles", "steps", "seeding", "batch", "delay", "launch", "reason")
_ROW = "{:>5} {:>9} {:>6} {:>7} {:>5} {:>5} {:>6} {:>11} {:>8} {:>10}"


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
        if cycle.decision is None:
            continue
        workload, (settings, reason, _, _) = cycle.workload, cycle.decision
        if number == 0:
            print(_ROW.format(*_HEADINGS, "tuned ms", "default ms"))
        row = _ROW.format(
            number,
            f"{workload.particles:,}",
            f"{workload.steps:,}",
            workload.seeding,
            settings.batch_size or "all",
            "on" if settings.delay_send else "off",
            settings.launch_size or "all",
            reason,
            f"{1e3 * cycle.tuned_seconds:.1f}",
            f"{1e3 * cycle.default_seconds:.1f}",
        )
        print(row, flush=True)
    with together(comm):
        reported = leads and _write_report(log, report)
    if leads:
        print("\nTuned and default runs gave the same particles.")
        print(f"The cycle log is {log}{f', and its report is {report}' * reported}.")
        same = [c for c in done if c.decision and c.decision.settings == Settings()]
        if 0 < len(same) < len(done):
            print(f"Where the tuner kept the default, which shows the noise: {_speedup(same)}")
        print(f"Measured speedup over the default: {_speedup(done)}")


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
