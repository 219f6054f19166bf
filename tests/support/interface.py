"""Describe the public interface as facts that must stay true, using no internal name.

To record a release, put its code first on PYTHONPATH and run
`python -P tests/support/interface.py ITS_DOCS/python.md`.
"""

import inspect
import json
import re
import runpy
import sys
from contextlib import chdir, redirect_stdout, suppress
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import typer

REQUIRED = "required"  # the one fact that may stop being true, and may not start to be
_PROTOCOLS = {"__add__", "__call__", "__enter__", "__exit__", "__getitem__", "__iter__", "__len__"}
_CORPUS = Path(__file__).parents[1] / "fixtures/corpus-1.csv"
_TEMPLATE = "true {field} {seeding} {particles} {steps} {batch_size} {delay_send}"

# Values to try. The record has those that its release took.
_SEEDINGS, _DIRECTIONS = ["whole", "region", "sparse", "dense"], ["forward", "backward", "both"]
_MODELS = ["default", "wide", "nn-c"]
_OUTPUTS = [f"a.{suffix}" for suffix in ("csv", "npz", "vtp", "pvtp", "vti", "pvti", "pvd")]
_TECHNIQUES = ["nn-a", "nn-b", "nn-c", "linear", "rf", "svm", "knn"]
_RECIPES = [name + kind for name in _TECHNIQUES for kind in ("", "-agnostic", "-sensitive")]
_ENDS = {"particles": 1, "steps": 1, "step_size": 0.01}
_FTLE = {"compute": "ftle", "lattice": [2, 2, 2], "steps": 1, "step_size": 0.01}
_HOOK_VALUES = {
    "compute": ["ends", "streamlines", "pathlines", "ftle"],
    "steps": [2],
    "step_size": [-0.01],
    "record_every": [1],
    "direction": _DIRECTIONS,
    "lattice": [[3, 2, 2]],
    "window": [1],
    "field": ["v", "u,v,w", ["u", "v", "w"]],
    "particles": [2],
    "seeding": _SEEDINGS,
    "region": [[[0.4, 0.4, 0.4], [0.6, 0.6, 0.6]]],
    "seeds": [[[0.5, 0.5, 0.5]]],
    "every": [2],
    "output": [*_OUTPUTS, "b{cycle}.csv", "b{cycle:04d}.csv"],
    "plot": ["a.png"],
    "model": [*_MODELS, None],
    "log": ["log"],
    "name": ["mine"],
    "kernel": ["cpu", "cuda", "viskores", "viskores:serial"],
    "period": [[1, 0, None]],
    "ghost_field": ["ghosts"],
    "check_overlap": [True, False],
    "learn": [True, False],
    "strict": [True, False],
}
_FLAG_VALUES = {
    "advect tank:4 --particles 1 --steps 1 --step-size 0.01 --out a.npz": {
        "--seeding": _SEEDINGS,
        "--direction": _DIRECTIONS,
        "--kernel": ["cpu"],
        "--model": _MODELS,
        "--out": _OUTPUTS,
    },
    "ftle tank:4 --lattice 2x2x2 --steps 1 --step-size 0.01 --out a.npz": {
        "--direction": _DIRECTIONS,
        "--out": _OUTPUTS,
    },
    "suggest --particles 1000 --steps 100": {
        "--seeding": _SEEDINGS,
        "--model": _MODELS,
        "--oracle": ["I", "II"],
    },
    "table default --particles 1000 --steps 100": {"--out": ["a.json", "a.h"]},
}


def facts(page):
    """Return a list of facts for each name, member, `name(argument)` and `command(flag)`."""
    with TemporaryDirectory() as folder:
        samples, unnamed = _samples(Path(folder))
    found = {}
    for module, names in re.findall(
        r"^\| `(insitu_tune[\w.]*)` \| (.*?) \|", page.read_text(), re.M
    ):
        for name in re.findall(r"`(\w+)`", names):
            if (value := getattr(import_module(module), name, None)) is not None:
                found |= _value(f"{module}.{name}", value, samples.get(name))
    for label, sample in unnamed.items():  # they are returned, but their classes are not exported
        found |= _members(label, type(sample), sample)
    app, _ = _started("--help")
    with TemporaryDirectory() as folder, chdir(folder), redirect_stdout(sys.stderr):
        found |= dict(_hook_options()) | dict(_flag_values(app)) | dict(_other_values())
    return found | dict(_command(typer.main.get_command(app), []))


def breaks(recorded, today):
    """Say what a program that relies on the recorded facts would trip over."""
    for name, known in recorded.items():
        if name not in today:
            yield f"{name} is gone"
        elif lost := [fact for fact in known if fact not in (*today[name], REQUIRED)]:
            yield f"{name} has lost {lost}; it has {today[name]}"
    for name, known in today.items():
        is_new = REQUIRED in known and REQUIRED not in recorded.get(name, ())
        if is_new and name.rpartition("(")[0] in recorded:
            yield f"{name} is newly required"


def _samples(folder):
    """Objects, for the attributes that a class does not show."""
    from insitu_tune import Tuner, Workload, advection, files, hooks, training

    field, corpus = files.load_field("tokamak:8"), [_CORPUS]
    with Tuner(None) as tuner, hooks.AdvectionHook(particles=1, steps=1, step_size=1.0) as hook:
        tuner.choose(Workload(1, 1))
    runner = training.open_runner(["tank"], command=_TEMPLATE, ranks=1)
    named = [
        hook,
        field.domain,
        advection.Block(np.ones((2, 2, 2, 3))),
        advection.advect(field.domain, field.seeds(1), 1, 0.1),
        advection.ftle(field.domain, (2, 2, 2), 1, 0.1),
        advection.FtleLattice(field.domain),
        advection.Tracers(field.domain, field.seeds(1)),
        training.Assessment(corpus, ["rf-agnostic"]),
        training.Sweep(folder / "corpus.csv", runner=runner),
        training.Validation(runner, folder, ["default"]),
    ]
    read = training.read_corpus(corpus)
    unnamed = {"load_field()": field, "Tuner.decision": tuner.decision, "read_corpus()": read}
    return {type(each).__name__: each for each in named}, unnamed


def _value(name, value, sample):
    if not callable(value):
        items = value.items() if hasattr(value, "items") else [("value", value)]
        return {name: [f"{key} = {item!r}" for key, item in items]}
    if not inspect.isclass(value):
        return {name: ["function"], **_arguments(name, value)}
    if issubclass(value, BaseException):
        return {name: [f"is a {base.__name__}" for base in value.__mro__[1:-2]]}
    return {name: ["class"], **_arguments(name, value), **_members(name, value, sample)}


def _members(name, kind, sample):
    own = {key for base in kind.__mro__ if base not in (object, tuple) for key in vars(base)}
    own |= {*getattr(kind, "__dataclass_fields__", ()), *getattr(sample, "__dict__", ())}
    found = {f"{name} as a tuple": [" ".join(kind._fields)]} if issubclass(kind, tuple) else {}
    for key in sorted(key for key in own if key in _PROTOCOLS or not key.startswith("_")):
        raw, label = inspect.getattr_static(kind, key, None), f"{name}.{key}"
        if isinstance(raw, classmethod | staticmethod):
            found |= {label: ["method", "of the class"], **_arguments(label, getattr(kind, key))}
        elif inspect.isfunction(raw):
            found |= {label: ["method"], **_arguments(label, raw.__get__(object()))}
        else:
            found[label] = ["attribute"]
    return found


def _arguments(name, function):
    found = {}
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        if stars := {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind):
            found[f"{name}({stars})"] = []
            continue
        default = "a function" if callable(each.default) else repr(each.default)
        found[f"{name}({each.name})"] = [
            *([f"at {place}"] if each.kind != each.KEYWORD_ONLY else []),
            *(["by keyword"] if each.kind != each.POSITIONAL_ONLY else []),
            REQUIRED if each.default is each.empty else f"default {default}",
        ]
    return found


def _error(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except Exception as error:
        return str(error)
    return None


def _hook_options():
    """The values that the constructor takes, and what a hook does with its default ones."""
    from insitu_tune import Tuner
    from insitu_tune.advection import Block
    from insitu_tune.hooks import AdvectionHook

    def error(name, value, task=_ENDS):
        return _error(
            lambda: AdvectionHook(**{"model": None, "strict": True, **task, name: value}).close()
        )

    def takes(name, value):
        if name == "kernel":  # one that cannot run here must still not be taken for an unknown one
            return error(name, value) != error(name, "nonsense").replace("nonsense", value)
        tasks = _ENDS, _FTLE, {"steps": 1, "step_size": 0.01}
        return any(error(name, value, task) is None for task in tasks)

    for name, values in _HOOK_VALUES.items():
        yield f"hook option {name}", [f"takes {value!r}" for value in values if takes(name, value)]
    mesh = Block(np.ones((2, 2, 2, 3)))
    with mock.patch.object(Tuner, "__init__", autospec=True, side_effect=Tuner.__init__) as made:
        hook = AdvectionHook(**_ENDS, log="defaults")
    given = inspect.signature(Tuner).bind(*made.call_args.args[1:], **made.call_args.kwargs)
    given.apply_defaults()
    with hook:
        results = [hook(mesh) for _ in range(2)]
    logged = json.loads(Path("defaults").read_text().splitlines()[0])
    with AdvectionHook(**_ENDS, model=None) as hook:
        clash = _error(hook, [mesh, Block(np.zeros((2, 2, 2, 3)), (1, 0, 0))])
    defaults = {name: given.arguments[name] for name in ("model", "kernel", "learn", "strict")}
    defaults |= {
        "name": logged["name"],
        "seeding": logged["seeding"],
        "every": 2 // sum(map(bool, results)),
    }
    defaults |= {"record_every": results[0].paths, "check_overlap": clash is not None}
    yield "the hook by default", [f"{name} is {value!r}" for name, value in defaults.items()]


def _flag_values(app):
    """The words with which a small run of a command succeeds."""
    for command, flags in _FLAG_VALUES.items():
        for flag, values in flags.items():
            words = [*command.split(), flag]
            taken = [v for v in values if _error(app, [*words, v], standalone_mode=False) is None]
            yield f"values of insitu-tune {words[0]} {flag}", [f"takes {v}" for v in taken]


def _other_values():
    from insitu_tune.advection import Particles
    from insitu_tune.files import load_field
    from insitu_tune.training import Assessment

    def assess(name, value):
        options = {"names": ["rf-agnostic"], name: [value] if name == "names" else value}
        error = _error(Assessment, [_CORPUS], **options)
        return error and error.replace(value, "nonsense")

    targets = ["speedup", "seconds", "comm_seconds", "messages", "messages_per_launch"]
    choices = {"names": [*_RECIPES, "wide", "all"], "folds": ["random", "workload", "field"]}
    for name, values in (choices | {"target": targets}).items():
        # The corpus is too small for some, but that is another error than for an unknown name.
        unknown = assess(name, "nonsense")
        known = [v for v in values if assess(name, v) != unknown.replace(v, "nonsense")]
        yield f"values of Assessment {name}", [f"takes {value}" for value in known]
    fields = ["tank", "tokamak", "turbulence"]
    yield "built-in fields", [name for name in fields if _error(load_field, f"{name}:4") is None]
    codes = np.arange(5)
    names = Particles(codes, np.zeros((5, 3)), codes, codes).status
    yield "status codes", [f"{code} is {name}" for code, name in enumerate(names)]


class _Started(BaseException):
    pass


def _started(*words):
    """Run the command as far as typer. Return its app, and the words that typer is given."""

    def stop(app, arguments, **_):
        raise _Started(app, arguments)

    with mock.patch("typer.Typer.__call__", stop), mock.patch("sys.argv", ["", *words]):
        try:
            runpy.run_module("insitu_tune", run_name="__main__")
        except _Started as started:
            return started.args


def _command(command, words):
    name = " ".join(["insitu-tune", *words])
    yield name, ["command"]
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for each in command.params:
        known = [REQUIRED if each.required else f"default {each.default!r}"]
        if getattr(each, "is_flag", False):
            known.append("switch")
        else:
            known += _readings(command, each)
        if each.multiple or each.nargs < 0:
            known.append("repeats")
        if each in arguments:
            yield f"{name}(argument {arguments.index(each)})", known
            continue
        for flag in each.opts:
            lists = each.multiple and _started(*words, flag, "1", "2")[1].count(flag) == 2
            yield f"{name}({flag})", known + ["takes a list"] * lists
        for flag in each.secondary_opts:
            yield f"{name}({flag})", [f"undoes {each.opts[0]}"]
    for word, inner in getattr(command, "commands", {}).items():
        yield from _command(inner, [*words, word])


def _readings(command, parameter):
    """A flag's kind is what it makes of some words."""
    several = parameter.multiple or parameter.nargs < 0
    for word in ("0", "-3", "1e3", "0.5", "all", "20m"):
        with suppress(Exception):
            value = parameter.process_value(typer.Context(command), [word] if several else word)
            value = value[0] if several else value
            yield f"{word} is {value if isinstance(value, int | float) else 'text'}"


if __name__ == "__main__":
    rows = (f"{json.dumps(k)}: {json.dumps(v)}" for k, v in facts(Path(sys.argv[1])).items())
    print("{\n" + ",\n".join(rows) + "\n}")
