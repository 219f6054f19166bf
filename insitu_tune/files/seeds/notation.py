"""Turn the notations of people and programs into plain rows of numbers."""

import re
from itertools import dropwhile

from insitu_tune.core.errors import InputError
from insitu_tune.files.seeds.columns import are_symbols, axes_of, bare, is_curvilinear
from insitu_tune.files.text_table import COMMENT, NumberedLine

_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eEdD][-+]?\d+)?"
_NUMBERS = r"([-+.\d][-+.\deEdD,;|\s]*)"
_OPEN, _CLOSE = r"[\[({]", r"[\])}]"
_REMARK = r"\s*#(?![A-Z/0]+[!?]|N/A)|\s*//|\s+[%!]"  # but #N/A is a spreadsheet's bad value
_REWRITES = {  # Fortran's comments, numpy's types, and a remark after a row
    r"^\s*!": "#",
    r"\bnp\.(?:float|int)\d+\(([^()]*)\)|,\s*dtype=[\w.]+": r"\1",
    rf'(\d\.?[-\s,;\u2212]+{_NUMBER}[\])}},;]*)(?:{_REMARK})[^"]*$': r"\1",
}
_FORTRAN = re.compile(r"(?=.*(?:[*Q]|[\d.][-+]))[-+.\deEdDQ*,\s]+")
_AXIS_ROW = re.compile(  # "x [m]: 1 2 3", "x = np.array([1, 2, 3])"
    rf'[\s"]*([^\W\d][^=,;|"]*?)["\s=:,;|]+(?:np\.array|<- c)?[\[(\s]*{_NUMBERS}[\]);\s]*'
)
_COMPONENTS = re.compile(r"u v( w)?|(.*)x(.*) \2y\3( .*)?")  # vx vy vz
_COMMENT_OR_ROW = re.compile(rf"{COMMENT.pattern}|[^=:]*\d[\s,;|]+[-+.\d]")
_ASSIGNED = re.compile(rf"""(?i)\b([xyz])["']?\s*[=:]\s*({_NUMBER})(?![\w.]|,\d)""")
_LABELLED = re.compile(rf"([^\d(\[=]*\w*\W*){_OPEN}\s*{_NUMBERS}{_CLOSE}\W*\d*")  # inlet: (1 2 3)
# "seeds = np.array", or OpenFOAM's count, before a list of rows.
_LEAD = re.compile(rf"^\s*([\w.]+\s*=\s*)?[\w.]*(?={_OPEN}\s*{_OPEN}|\[[^\]]*(;|$))")
_OUTSIDE = re.compile(rf"{_CLOSE}[,;\s]*[^\[\](){{}},;\s#%]")  # text after a bracket
_MATLAB_ROWS = re.compile(r"[^;(]*\d\.?[, ]+[-+.\d][^;]*;")  # [1 2 3; 4 5 6]


def plain_lines(lines: list[NumberedLine]) -> list[NumberedLine]:
    """Rewrite the lines as rows of numbers. Each keeps its line number, for messages."""
    lines = [(number, _plain(text)) for number, text in _without_xmdv_header(lines)]
    for place, (_, text) in enumerate(lines[:10]):
        if factor := re.fullmatch(r"\s*1\.0*(e[-+]\d{2,3}) \*\s*", text):  # MATLAB divided by it
            return [(n, re.sub(r"[\d.]+", rf"\g<0>{factor[1]}", t)) for n, t in lines[place + 1 :]]
    return _without_brackets(_transposed(lines))


def _plain(text: str) -> str:
    if re.search(r"[#/%!)=:]", text):
        for pattern, plain in _REWRITES.items():
            text = re.sub(pattern, plain, text)
        assigned = sorted((axis.lower(), value) for axis, value in _ASSIGNED.findall(text))
        axes = "".join(axis for axis, _ in assigned)
        if axes in ("xy", "xyz") and not _COMMENT_OR_ROW.match(text):
            return _row(_ASSIGNED.split(text)[0], [value for _, value in assigned])
    if not _FORTRAN.fullmatch(text):
        return text
    between = "," if "," in text else " "
    text = re.sub(r"(?<![\w.])(\d)\*([^\s,*]+)", lambda m: between.join([m[2]] * int(m[1])), text)
    text = re.sub(r"(\.\d*)(?:Q|(?=[-+][1-3]\d\d(?![\d.])))", r"\1E", text)  # 0.1+100
    return re.sub(r"(?<=\d)-(?=\d*\.\d)", " -", text)  # in fields of fixed width


def _without_xmdv_header(lines: list[NumberedLine]) -> list[NumberedLine]:
    """VisIt's .okc has two counts, then a line for each column's name and for each one's range."""
    counts = re.fullmatch(r"\s*(\d{1,4})\s+(\d{1,18})(\s+\d+)?\s*", lines[0][1])
    names = ["_".join(text.split()) for _, text in lines[1 : 1 + int(counts[1])]] if counts else []
    if not (counts and any(axes_of(names))):
        return lines
    rows = [line for line in lines[1 + 2 * len(names) :] if line[1].strip()]
    if len(rows) != int(counts[2]):
        raise InputError(f"it is truncated or damaged: it has {len(rows)} of its {counts[2]} rows")
    return [(2, ",".join(names)), *rows]


def _transposed(lines: list[NumberedLine]) -> list[NumberedLine]:
    """Transpose a table that has a row for each component, so that its labels become a header."""
    found = ((n, match) for n, text in lines[:50] if (match := _AXIS_ROW.fullmatch(text)))
    rows = dict(dropwhile(lambda row: not are_symbols([row[1][1]]), found))
    names = [match[1] for match in rows.values()]
    first = [bare(name) for name in names[:4]]
    if not (any(axes_of(first)) or is_curvilinear(first) or _COMPONENTS.fullmatch(" ".join(first))):
        return lines
    cells = [_cells(match[2]) for match in rows.values()]
    if len(set(map(len, cells))) > 1:
        raise InputError("it has a row for each axis, but not as many numbers in each")
    turned = [(min(rows), ";".join(seed)) for seed in zip(*cells, strict=True)]
    rest = [line for line in lines if line[0] > min(rows) and line[0] not in rows]
    return [(min(rows) - 1, ";".join(names)), *turned, *rest]


def _without_brackets(lines: list[NumberedLine]) -> list[NumberedLine]:
    plain: list[NumberedLine] = []
    depth, crowded = 0, []
    for number, text in lines:
        rows = [text]
        body = _LEAD.sub("", text).strip() if re.search(_OPEN, text) else text
        if (depth or re.match(_OPEN, body)) and not (_OUTSIDE.search(body) or COMMENT.match(text)):
            rows = re.split(rf"{_CLOSE}[,;\s]*{_OPEN}", body)
            if len(rows) > 1 and not depth:
                crowded.append(number)
            elif _MATLAB_ROWS.match(body):
                rows = body.split(";")
            rows = [re.sub(f"{_OPEN}|{_CLOSE}", " ", row).strip(" \t,;") for row in rows]
            depth = max(depth + len(re.findall(_OPEN, body)) - len(re.findall(_CLOSE, body)), 0)
        elif not COMMENT.match(text) and (match := _LABELLED.fullmatch(text)):
            rows = [_row(match[1], _cells(match[2]))]
        plain += [(number, row) for row in rows]
    if depth:
        raise InputError("a bracket is never closed; is it truncated?")
    if len(crowded) > 1:
        raise InputError(f"line {crowded[0]} has several points; put one seed on each line")
    return plain


def _row(label: str, cells: list[str]) -> str:
    label = re.sub(r"\W", "", label)
    return "|".join([f"{label}:", *cells] if label else cells)


def _cells(numbers: str) -> list[str]:
    """Split numbers at commas, unless something else separates them."""
    between = r",?[\s;|]+" if re.search(r"[;|]|[\d.]\s+[-+.\d]", numbers) else r"\s*,\s*"
    return re.split(between, numbers.strip(" \t,;|"))
