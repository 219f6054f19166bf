"""Describe the public interface as facts that must stay true, using no internal name.

To record a release, put its code first on PYTHONPATH and run
`python -P tests/support/interface.py ITS_DOCS/python.md`.
"""

import inspect
import json
import re
import runpy
import sys
from contextlib import suppress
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


def facts(page):
    """Return a list of facts for each name, member, `name(argument)` and `command(flag)`."""
    with TemporaryDirectory() as folder:
        samples, unnamed = _samples(Path(folder))
    found = {}
    for module, names in re.findall(r"^\| `([\w.]+)` \| (.*?) \|", page.read_text(), re.M):
        for name in re.findall(r"`(\w+)`", names):
            if (value := getattr(import_module(module), name, None)) is not None:
                found |= _value(f"{module}.{name}", value, samples.get(name))
    for label, sample in unnamed.items():  # they are returned, but their classes are not exported
        found |= _members(label, type(sample), sample)
    found |= _hook_options(samples["AdvectionHook"])
    app, _ = _started("--help")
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


def _hook_options(hook):
    """The values that a hook runs with when it is given only the three that it needs."""
    options = next(each for each in vars(hook).values() if hasattr(each, "ghost_field"))
    return {f"hook option {name}": [f"is {value!r}"] for name, value in vars(options).items()}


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
