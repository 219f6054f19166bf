import random

import pytest

from insitu_tune import InputError
from insitu_tune.files.text_table import read_text

WESTERN = ["µm", "°", "Düse", "é", "€", "²", "“a”", "Größe", "\u00a0", "\x1b[1m", "coding: cp1252"]
OTHERS = ["\u2212", "入口", "Δx", "вход", "🙂", "\u202f"]
ENCODINGS = [
    ("", "utf-8"),
    ("\ufeff", "utf-8"),
    ("\ufeff", "utf-16-le"),
    ("\ufeff", "utf-16-be"),
    ("", "cp1252"),
]


def _table(chance, words):
    separator, form = chance.choice(",;\t |"), chance.choice(["%d", "%.2f", "(%e)"])
    rows = [[form % chance.uniform(-9, 9) for _ in "xyz"] for _ in range(chance.choice([1, 2, 99]))]
    for _ in range(chance.choice([0, 1, 1, 3])):
        chance.choice(rows).insert(chance.choice([0, 3]), chance.choice(words))
    return chance.choice(["\n", "\r\n"]).join(map(separator.join, rows))


@pytest.mark.parametrize(("mark", "encoding"), ENCODINGS)
def test_tables_come_back_to_the_letter(tmp_path, mark, encoding):
    chance, words = random.Random(0), WESTERN + OTHERS * (encoding != "cp1252")
    long = 30_000 * "0.5,1.25,3\n"
    texts = ["", "1", *words, "é" + long, long + "é", long[:777] + "é" + long]
    for text in texts + [_table(chance, words) for _ in range(300)]:
        (tmp_path / "a").write_bytes((mark + text).encode(encoding))
        assert read_text(tmp_path / "a") == text


def test_any_first_character_leaves_utf_8_as_it_is(tmp_path):
    for code in range(1, 400):
        (tmp_path / "a").write_bytes((text := f"{chr(code)}1,2,é\n").encode())
        assert read_text(tmp_path / "a") == text


def test_another_code_page_spoils_only_its_own_letters(tmp_path):
    (tmp_path / "a").write_bytes("# 入口、\n1,2,3\n".encode("shift_jis"))
    assert read_text(tmp_path / "a").endswith("\n1,2,3\n")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_without_its_mark_is_named(tmp_path, encoding):
    (tmp_path / "a").write_bytes("1,2,3\n".encode(encoding))
    with pytest.raises(InputError, match="byte-order mark"):
        read_text(tmp_path / "a")
