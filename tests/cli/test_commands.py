import json

import pytest
import typer

from insitu_tune.cli.main import app
from insitu_tune.cli.options import parse_duration
from insitu_tune.core.folders import shipped
from insitu_tune.runtime.cycle_log import read_cycle_log
from tests.cli.commands import here
from tests.support.jobs import assert_one_line_error, cli, cli_without, succeeded
from tests.support.models import peaked_model


def test_every_command_has_help(capsys):
    for command in typer.main.get_command(app).commands:
        assert app([command, "--help"], standalone_mode=False) == 0
        assert f" {command} [OPTIONS]" in capsys.readouterr().out


def test_the_demo_starts_its_ranks_and_reports_what_it_measured(tmp_path):
    done = succeeded(cli("demo", "--out", tmp_path, "--cycles", 4))
    records = list(read_cycle_log(tmp_path / "cycles.jsonl"))
    assert [(record["ranks"], record["model"]) for record in records] == [(2, "default")] * 4
    assert all(record["predicted_speedup"] >= 1 and record["work"] for record in records)
    assert "long lines" in (tmp_path / "report.html").read_text()
    assert (tmp_path / "flow.png").read_bytes().startswith(b"\x89PNG")
    assert "1 of 4 cycles" in done.stderr
    assert not {"\r", "\x1b"} & set(done.stderr)  # it is no terminal
    lines = done.stdout.splitlines()
    assert max(len(line) for line in lines if "|" in line) < 80
    assert [record["simulation_cycle"] for record in records] == [0, 1, 2, 3]
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if "|" in line][2:]
    assert [row[:2] for row in rows] == [
        ["coverage", "20,000 x 100, whole"],
        ["long lines", "2,000 x 2,000, region"],
        ["mixing", "5,000 x 1,000, whole"],
        ["plume", "10,000 x 500, region"],
    ]
    for row, record in zip(rows, records, strict=True):
        (choice,) = (line for line in lines if line.startswith(f"  {row[0]}: "))
        assert ("balance on" in choice) == record["balance"]
        assert float(row[3]) >= 1e3 * record["seconds"] - 0.1  # the tuner's own too
    default, tuned = (sum(float(row[n]) for row in rows) for n in (2, 3))
    speedup = float(lines[-1].partition(": ")[2].partition("x")[0])
    assert speedup == pytest.approx(default / tuned, abs=0.02)


def test_suggest(tmp_path):
    def suggest(flags):
        done = succeeded(here("suggest", "--model", model, "--json", *flags.split()))
        return json.loads(done.stdout), done.stderr

    model = peaked_model(tmp_path / "model.onnx", batch=2)
    answer, notes = suggest("--particles 1e4 --steps 1000 --seeding sparse")
    assert answer.items() >= {"batch_size": 2, "delay_send": False, "launch_size": None}.items()
    assert (answer["predicted_speedup"], notes) == (pytest.approx(1.5), "")
    assert suggest("--particles 1e4 --steps 2")[0]["predicted_speedup"] == 1
    assert suggest("--particles 1e4 --steps 2 --oracle I")[0]["batch_size"] == 2
    answer, notes = suggest("--particles 1e12 --steps 1000")
    assert answer["predicted_speedup"] is None
    assert "outside the range" in notes


@pytest.mark.parametrize(
    ("flags", "note"),
    [
        ("--particles 1e8 --ranks 6400", "only runs on 2 to 4,096 ranks, not on 6,400"),
        ("--particles 1e4 --ranks 4 --json", ""),
        ("--particles 1e4 --ranks 2", ""),
        ("--particles 3", ""),
    ],
)
def test_suggest_says_what_ranks_the_model_saw(capsys, flags, note):
    assert not app(["suggest", "--steps", "1000", *flags.split()], standalone_mode=False)
    out, err = capsys.readouterr()
    assert (note in err, len(err.splitlines()), len(out.splitlines())) == (True, bool(note), 1)


def test_three_particles_get_no_warning(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    command = "advect tank:8 --particles 3 --steps 100 --step-size 0.01 --out a.csv --log a.jsonl"
    assert not app(command.split(), standalone_mode=False)
    (record,) = read_cycle_log("a.jsonl")
    assert ("outside the range" in record["caveat"], caplog.messages) == (True, [])


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("suggest --particles -1 --steps 5", "--particles"),
        ("suggest --particles 1 --steps 5 --oracle III", "oracle"),
        ("suggest --particles 1 --steps 5 --model absent.onnx", "absent.onnx"),
        ("export absent.csv --out models", "absent.csv"),
        ("export absent.csv --out models --model gpt", "unknown model"),
        ("sweep --out c.csv --budget soon", "--budget"),
        ("sweep --out c.csv --particles 5 -5", "--particles"),
        ("assess absent.csv --folds weekly", "folds must be"),
        ("table default --out table.txt", ".json or .h"),
        ("validate --model absent.onnx --out v --field tank:8 --ranks 2", "absent.onnx"),
        ("report absent.jsonl", "absent.jsonl"),
        ("report .", "holds no"),
        ("adaptor build lathe", "unknown adaptor"),
        ("frobnicate", "frobnicate"),
    ],
)
def test_bad_input_gets_one_line_and_no_file(tmp_path, command, cause):
    run = cli if "--ranks" in command else here
    assert_one_line_error(run(*command.split(), cwd=tmp_path), cause)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("module", "command", "extra"),
    [
        ("numba", "demo --ranks 1", "[advect]"),
        ("vtkmodules", "advect f.vtk --steps 1 --step-size 1 --particles 1 --out a.csv", "[files]"),
        ("sklearn", "export c.csv --out m --model rf", "[train]"),
        ("matplotlib", "report c.csv", "[report]"),
        ("numba_cuda", "sweep --out d.csv --kernel cuda", "[cuda]"),
    ],
)
def test_a_missing_extra_is_named(tmp_path, module, command, extra):
    header = "flow_field,seeding,particles,steps,batch_size,delay_send,speedup"
    (tmp_path / "c.csv").write_text(f"{header}\na,whole,1,1,1,0,1\n")
    (tmp_path / "f.vtk").write_text("# vtk DataFile Version 3.0\n")
    assert_one_line_error(cli_without([module], *command.split(), cwd=tmp_path), extra)


def test_a_name_that_the_locale_cannot_spell_is_printed_escaped(tmp_path):
    flags = ["table", shipped("models") / "table.json", "--out", "\xe9.h"]
    done = succeeded(cli(*flags, cwd=tmp_path, env={"PYTHONIOENCODING": "ascii"}))
    assert done.stdout.startswith("\\xe9.h: ")


def test_durations():
    assert [parse_duration(t) for t in ("90", "1.5m", "1h 30min", "0:01:30")] == [90, 90, 5400, 90]
    for text in ("0", "-5m", "5 weeks", "inf"):
        with pytest.raises(typer.BadParameter):
            parse_duration(text)
