"""`insitu-tune demo`"""

from collections import Counter, defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from insitu_tune.cli import job, options
from insitu_tune.cli.console import progress
from insitu_tune.core.atomic import check_writable
from insitu_tune.core.collective import Intracomm, together
from insitu_tune.core.errors import MissingExtraError
from insitu_tune.core.notices import note
from insitu_tune.core.settings import Settings
from insitu_tune.reports.tables import Table, changes

if TYPE_CHECKING:
    from insitu_tune.workflows.demo import DemoCycle, TimedCall


def demo(
    ranks: Annotated[int | None, options.count_option("Ranks to start. Default: 2.", 1)] = None,
    out: Annotated[
        Path, typer.Option(help="The folder for the log, the report and a picture.")
    ] = Path("demo-output"),
    cycles: Annotated[int, options.count_option("How many cycles to run.", 1)] = 120,
) -> None:
    """Run a small simulation with tuned advection, and measure the speedup."""
    comm = job.join(ranks, default=2)
    from insitu_tune.workflows.demo import run_demo

    log, report, picture = out / "cycles.jsonl", out / "report.html", out / "flow.png"
    leads = comm.rank == 0
    with together(comm):
        if leads:
            for path in (log, report, picture):
                check_writable(path)
            if log.exists():
                note(f"going on from what the tuner learned in {log}")
            note(f"starting on {comm.size} rank(s) of one thread; a first run compiles the kernel")
    done = []
    with progress("cycles", cycles, shown=leads) as show:
        for cycle in run_demo(log, cycles, comm):
            done.append(cycle)
            show(len(done))
    illustrated = _write_report_and_picture(log, report, picture, cycles - 1, comm)
    if leads:
        print(_by_workload(done), end="\n\n")
        print(f"Cycle log: {log}")
        if illustrated:
            print(f"Report:    {report}\nThe flow:  {picture}")
        print("\nTuned and default runs gave the same particles.")
        same = [c for c in done if c.decision and c.decision.settings == Settings()]
        if 0 < len(same) < len(done):
            print(f"Where the tuner kept the default, which shows the noise: {_speedup(same)}")
        print(f"Measured speedup over the default: {_speedup(done)}")


def _write_report_and_picture(
    log: Path, report: Path, picture: Path, last_cycle: int, comm: Intracomm
) -> bool:
    """Return whether they were written, which needs the `report` extra. Collective."""
    from insitu_tune.workflows.demo import streamlines

    try:
        with together(comm):
            from insitu_tune.files.output.pictures import draw_result
            from insitu_tune.reports.report import write_report
    except MissingExtraError as error:
        if comm.rank == 0:
            note(str(error))
        return False
    draw_result(picture, streamlines(last_cycle, comm))
    with together(comm):
        if comm.rank == 0:
            write_report([log], report)
    return True


def _by_workload(cycles: "list[DemoCycle]") -> Table:
    groups = defaultdict(list)
    for cycle in cycles:
        groups[cycle.workload].append(cycle)
    rows, choices = [], ["The tuner's most frequent choice:"]
    for workload, own in groups.items():
        default, tuned = [c.default for c in own], [c.tuned for c in own]
        rows.append(
            [
                str(workload.name),
                f"{workload.particles:,} x {workload.steps:,}, {workload.seeding}",
                *(f"{1e3 * _seconds(calls) / len(calls):7.1f}" for calls in (default, tuned)),
                f"{_seconds(default) / _seconds(tuned):.2f}x",
                ", ".join(f"{_waiting_share(calls):3.0%}" for calls in (default, tuned)),
            ]
        )
        chosen = Counter(c.decision.settings for c in own if c.decision).most_common(1)[0][0]
        choices.append(f"  {workload.name}: {changes(chosen)}")
    header = ["workload", "particles x steps", "default", "tuned", "speedup", "waiting"]
    title = "Milliseconds a cycle, and the share in which ranks waited, by default and tuned"
    return Table(title, header, rows, "\n".join(choices))


def _seconds(calls: "list[TimedCall]") -> float:
    return sum(call.seconds for call in calls)


def _waiting_share(calls: "list[TimedCall]") -> float:
    return sum(call.idle_seconds for call in calls) / _seconds(calls)


def _speedup(cycles: "list[DemoCycle]") -> str:
    tuned, default = _seconds([c.tuned for c in cycles]), _seconds([c.default for c in cycles])
    return f"{default / tuned:.2f}x ({tuned:.2f} s tuned, {default:.2f} s default)"
