"""The tables of an assessment and a validation. The paper's tables keep their numbers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from insitu_tune.reports.tables import Table

Json = Mapping[str, Any]


def scored_name(score: Json) -> str:
    return f"{score['model']}{' (simulated runs)' * bool(score.get('simulated'))}"


def assessment_table(assessment: Json) -> Table:
    scores = assessment["scores"]
    rows = [
        [
            scored_name(s),
            s["flow_field"],
            *(f"{s[key]:.3f}" for key in ("mae", "unexplained_variance", "r2")),
            f"{s['samples']:,}",
        ]
        for s in scores
    ]
    best = (f"Best {s['flow_field']} model: {scored_name(s)}." for s in scores if s["best"])
    header = ["model", "flow field", "mean absolute error", "unexplained variance", "R²", "samples"]
    title = f"Predicting {assessment['target']}; {assessment['folds']}"
    return Table(title, header, rows, " ".join(best))


def contender_name(contender: Json) -> str:
    return f"{contender['model']} / {contender['oracle']}"


def validation_tables(validation: Json) -> list[Table]:
    contenders, workloads = validation["contenders"], validation["workloads"]

    def table(title: str, columns: Mapping[str, Callable[[Json], str]], note: str = "") -> Table:
        rows = [[contender_name(c), *(cell(c) for cell in columns.values())] for c in contenders]
        return Table(title, ["model / oracle", *columns], rows, note)

    def key(name: str, form: str = ".3f") -> Callable[[Json], str]:
        return lambda contender: estimate(contender[name], form)

    def over_thresholds(name: str) -> dict[str, Callable[[Json], str]]:
        def cell(number: int) -> Callable[[Json], str]:
            return lambda contender: _counted(contender["over_thresholds"][number], name)

        headings = ["all", *(f"default over {t:g} s" for t in validation["thresholds"])]
        return {heading: cell(number) for number, heading in enumerate(headings)}

    def worst(contender: Json) -> str:
        number = contender["worst_workload"]
        return "none is slower" if number is None else workload_name(workloads[number])

    errors = {word: key(f"{word}_error") for word in ("least", "mean", "greatest")}
    rates = {"acceleratable": key("acceleratable", ".0%")}
    rates["of those, really faster"] = key("really_faster", ".0%")
    return [
        table(
            "Table 1: absolute error of the predicted speedup, on acceleratable workloads", errors
        ),
        table(
            "Table 2: speedup over all workloads",
            {"mean": key("mean_speedup"), "aggregated": key("aggregated_speedup")},
            "Mean averages the workloads' speedups; aggregated is the ratio of total times.",
        ),
        table(
            "Table 3: acceleratable workloads",
            rates,
            "A workload is acceleratable if the oracle leaves the default.",
        ),
        table("Table 4: mean speedup of acceleratable workloads", over_thresholds("mean_speedup")),
        table(
            "Table 5: aggregated speedup of acceleratable workloads",
            over_thresholds("aggregated_speedup"),
        ),
        _against_the_corpus(validation),
        table(
            "The worst slowdown",
            {"times the default's time": key("worst_slowdown", ".2f"), "workload": worst},
            "The worst of many noisy timings overstates the truth.",
        ),
        *_attainable(validation),
        table(
            "Break-even",
            {
                "training, s": lambda c: estimate([c["training_seconds"], None, None], ",.0f"),
                "saved a cycle, s": key("saved_a_cycle", ".3g"),
                "repaid after, cycles": _cycles,
            },
            "Training is the time of the corpus's runs, on these ranks. A cycle is any one of "
            "the workloads, each as likely as another.",
        ),
    ]


def validation_summary(validation: Json) -> str:
    setup, done = validation["setup"], len(validation["workloads"])
    ranks = f", {setup['ranks']} rank(s)" if setup["ranks"] else ""
    return (
        f"{done} of {validation['planned']} workloads on {setup['machine']}{ranks}, kernel "
        f"{setup['kernel']}. A time is the median of {validation['repeats']} interleaved runs. "
        "Brackets hold 95% intervals for the noise in those runs"
        + ("." if validation["repeats"] >= 5 else ", but with so few they are too narrow.")
    )


def workload_name(workload: Json) -> str:
    name = "{flow_field}, {seeding}, {particles:,} x {steps:,}".format(**workload)
    return name.removeprefix(", ")


def estimate(values: Sequence[float | None] | None, form: str = ".3f") -> str:
    """A value with its interval, if it has one."""
    if not values or values[0] is None:
        return "-"
    value, low, high = values
    exact = low is None or low == high
    return f"{value:{form}}" if exact else f"{value:{form}} [{low:{form}}, {high:{form}}]"


def _counted(figures: Json, name: str) -> str:
    return f"{estimate(figures[name])} of {figures['count']}" if figures["count"] else "-"


def _cycles(contender: Json) -> str:
    if not contender["cycles"]:
        return "the corpus has no times"
    value, low, high = (f"{count:,}" if count else "never" for count in contender["cycles"])
    return value if low == high else f"{value} [{low}, {high}]"


def _speedups(name: str, figures: Json) -> list[str]:
    return [name, estimate(figures["aggregated_speedup"]), estimate(figures["mean_speedup"])]


def _against_the_corpus(validation: Json) -> Table:
    title, header = "Table 6: against the corpus", ["", "aggregated speedup", "mean speedup"]
    if not (corpus := validation["corpus"]):
        note = "No workload here has 10 trials in a corpus given by --corpus."
        return Table(title, header, [], note)
    contenders = validation["contenders"]
    rows = [_speedups(contender_name(c), c["where_corpus_covers"]) for c in contenders]
    rows += [_speedups(f"{word} of corpus", corpus[word]) for word in ("best", "all")]
    note = (
        f"On the {corpus['workloads']} workloads that have 10 trials or more in the corpus. "
        "Its best is a single timing, so luck inflates it."
    )
    return Table(title, header, rows, note)


def _attainable(validation: Json) -> list[Table]:
    if not (attainable := validation["attainable"]):
        return []
    count = attainable["worthwhile"]
    bests = [
        _speedups("batch size and delay send", attainable["two_settings"]),
        _speedups("with all the settings", attainable["all_settings"]),
    ]
    shares = [
        [
            contender_name(c),
            *(estimate(share, ".0%") for share in (*c["shares"], c["worthwhile_shares"][-1])),
            estimate(c["speedup_elsewhere"]),
            *([estimate(c["uncovered_shares"][-1], ".0%")] if validation["corpus"] else []),
        ]
        for c in validation["contenders"]
    ]
    return [
        Table(
            "The attainable speedup",
            ["best of the grid", "aggregated speedup", "mean speedup"],
            bests,
            "Each workload's best is picked on some runs and scored on others.",
        ),
        Table(
            "Share of the attainable saving",
            [
                *("model / oracle", "of two settings' best", "of all settings' best"),
                *(f"the same, on {count} workloads", "speedup on the rest"),
                *(["share where the corpus has few trials"] if validation["corpus"] else []),
            ],
            shares,
            f"On those {count}, the picking runs showed that 10% or more can be saved. "
            "A dash means that no saving was shown to be attainable.",
        ),
    ]
