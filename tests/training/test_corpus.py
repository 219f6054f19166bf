import pytest

from insitu_tune import CorpusError, Settings, Workload
from insitu_tune.training.corpus.reader import read_corpus
from insitu_tune.training.corpus.runs import Run, Setup
from insitu_tune.training.corpus.samples import select_samples
from insitu_tune.training.corpus.writer import CorpusWriter
from tests.support.jobs import FIXTURES

HEADER = "flow_field,seeding,particles,steps,batch_size,delay_send,seconds"
CLEAN = f"{HEADER}\ntank,region,1000000,100,all,true,2.5\ntank,region,1000000,100,16,false,1.25\n"


@pytest.fixture
def read(tmp_path):
    def read(*texts, encoding="utf-8"):
        paths = [tmp_path / f"{number}.csv" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes(text.encode(encoding))
        return read_corpus(paths)

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.rstrip(),
        "\ufeffTimings, May\r\n\r\n" + CLEAN.replace("\n", "\r\n") + ",,,,,,\r\n",
        CLEAN.replace(",", ";").replace(".", ",").replace("1000000", "1.000.000"),
        CLEAN.replace(",", "\t").replace("1000000", "1e6").replace("all", "-1"),
        CLEAN.replace("all,true", ",YES").replace("false", "0").replace("1000000", '"1,000,000"'),
        CLEAN.replace(
            HEADER, "Flow Field,Seeding,Particles,Steps,Batch-Size,delaySend,Seconds (s)"
        ),
        CLEAN.replace("\n", ',"a\nnote"\n').replace("region", "Sparse"),
        "# " + CLEAN.replace(",", "  "),
    ],
)
def test_ordinary_files_read_like_the_clean_one(read, text):
    assert read(text) == read(CLEAN)
    assert read(text.lstrip("\ufeff"), encoding="utf-16") == read(CLEAN)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("a,b\n1,2\n", "lacks the columns flow_field"),
        (CLEAN.replace("seconds", "time"), r"seconds \(or speedup\)"),
        (CLEAN.replace("seconds", "seconds,steps"), "more than once"),
        (CLEAN.replace("seconds", "Seconds (ms)"), "no scale"),
        (CLEAN.replace("16", "0"), "line 3, column batch_size"),
        (CLEAN.replace("1.25", "-1"), "line 3, column seconds"),
        (CLEAN.replace("1.25", "nan"), "line 3, column seconds: it has neither"),
        (CLEAN.replace("1.25", "1,25"), "line 3: it has more cells"),
        (CLEAN.replace("false", "maybe"), "line 3, column delay_send"),
        (CLEAN.replace("region", "dense", 1).replace("region", "sparse"), "write 'whole'"),
        (HEADER, "no runs"),
        (CLEAN.replace("16,false", "all,true"), "only default runs"),
        (CLEAN.replace("all", "8"), "no default run"),
    ],
)
def test_an_unusable_corpus_names_the_cause(read, text, cause):
    with pytest.raises(CorpusError, match=cause):
        select_samples(read(text).runs)


def test_a_speedup_is_against_the_median_default_of_the_same_setup(read):
    rows = ["all,true,1,a,2,", "all,true,2,a,2,", "all,true,9,a,2,", "all,true,50,b,2,"]
    rows += ["8,true,4,a,2,", "8,true,4,b,2,", "8,true,4,a,4,", "8,true,4,a,2,64"]
    timed = f"{HEADER},run_id,ranks,launch_size\n" + "".join(f"f,whole,9,9,{r}\n" for r in rows)
    given = HEADER.replace("seconds", "speedup") + "\ng,whole,9,9,all,false,1.5\n"
    samples = select_samples(read(timed, given).runs)
    assert samples.speedups.tolist() == [0.5, 12.5, 1.5]
    assert [note.partition(" (")[0] for note in samples.notes] == [
        "1 of the runs left out: they set launch_size, which the paper's models do not have",
        "1 of the runs left out: no default run",
    ]


def test_a_corpus_cut_off_anywhere_is_resumed_whole(tmp_path):
    path = tmp_path / "corpus.csv"
    setup = Setup("a, b", 2, "cpu", "9x9x9", -0.1)
    run = Run(Workload(5, 7, "whole", '=cmd|"x"'), Settings(3, False), setup, "id", 0.125)
    run = run._replace(cut_off=True, measures={"messages": 3})
    writer = CorpusWriter(path)
    writer.append(run)
    first = path.stat().st_size
    writer.append(run)
    whole = path.read_bytes()
    assert b"\n\"'=cmd" in whole
    for length in range(len(whole) + 1):
        path.write_bytes(whole[:length])
        kept = (length >= first - 1) + (length >= len(whole) - 1)
        writer = CorpusWriter(path)
        assert writer.earlier == [run] * kept
        writer.append(run)
        assert read_corpus([path]) == ([run] * (kept + 1), [])


def test_somebody_elses_file_is_not_appended_to(tmp_path):
    (path := tmp_path / "corpus.csv").write_text(CLEAN)
    with pytest.raises(CorpusError, match="another file"):
        CorpusWriter(path)
    assert path.read_text() == CLEAN


def test_rows_round_the_table_are_left_out_with_a_note(read):
    header, *rows = CLEAN.splitlines()
    corpus = read(
        "\n".join([header, ",,count,count,steps,,s", *rows, "Total,,,,,,3.75", "by Ann\n"])
    )
    assert corpus.runs == read(CLEAN).runs
    assert [note.split("line ")[1][0] for note in corpus.notes] == ["2", "5", "6"]


def test_a_run_that_was_cut_off_is_a_sample_but_no_baseline(read):
    rows = ["all,true,2,no", "all,true,50,yes", "8,true,20,yes", "4,true,,yes"]
    corpus = read(f"{HEADER},cut_off\n" + "".join(f"f,whole,9,9,{row}\n" for row in rows))
    samples = select_samples(corpus.runs)
    assert samples.speedups.tolist() == [0.1]
    assert "cut off" in samples.notes[0]
    assert "line 5" in corpus.notes[0]


@pytest.mark.parametrize("parts", [["1"], ["1", "1"], ["1", "1-cut-off"], ["1-cut-off", "1"]])
def test_sweeps_corpora_without_the_cut_off_column_are_extended_even_if_joined(tmp_path, parts):
    path = tmp_path / "corpus.csv"
    path.write_bytes(b"".join((FIXTURES / f"corpus-{part}.csv").read_bytes() for part in parts))
    before = read_corpus([path]).runs
    CorpusWriter(path).append(new := before[0]._replace(cut_off=True))
    assert read_corpus([path]) == ([*before, new], [])


def test_joined_files_may_have_other_columns(read):
    wider = CLEAN.replace(HEADER, f"ranks,{HEADER}").replace("\ntank", "\n2,tank")
    runs, notes = read(f"tank,whole,1,1,1,0,1\n{CLEAN}{wider}")
    assert runs == read(CLEAN, wider).runs
    assert "above the header, from line 1" in notes[0]


def test_balance_is_a_setting_unless_its_column_holds_a_measure(read):
    def with_column(first, second):
        header, default, trial = CLEAN.splitlines()
        return read(f"{header},balance\n{default},{first}\n{trial},{second}\n")

    assert [run.settings.balance for run in with_column("", "on").runs] == [False, True]
    runs, notes = with_column("1", "0.83")
    assert runs == read(CLEAN).runs
    assert "not read as the setting" in notes[0]
