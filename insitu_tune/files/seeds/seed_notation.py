"""Turn the notations of people and programs into plain rows of numbers."""

import re

from insitu_tune.core.errors import InputError
from insitu_tune.files.seeds.seed_columns import has_names, is_curvilinear
from insitu_tune.files.table import COMMENT, Line

_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eEdD][-+]?\d+)?"
_OPEN, _CLOSE = r"[\[({<]", r"[\])}>]"
_REMARK = r"\s*#(?![A-Z/0]+[!?]|N/A)|\s*//|\s+[%!]"  # but #N/A is a spreadsheet's bad value
_REWRITES = {
    r"^\s*!": "#",
    r"^\s*(?:(?:\[\d+,?\]|\(\d+\)|\d+[:)])\s+(?=\S)|(?:\[,\d\]\s*)+$)": "",  # R's [1,] and [,1]
    r"\b(?:np|numpy)\.(?:float|int)\d+\(([^()]*)\)|,\s*dtype=[\w.]+": r"\1",
    rf'(\d\.?[-\s,;\u2212]+{_NUMBER}[\])}},;]*)(?:{_REMARK})[^"]*$': r"\1",
}
_FORTRAN = re.compile(r"(?=.*(?:[*qQ]|[\d.][-+]))[-+.\deEdDqQ*,\s]+")
_AXIS_ROW = re.compile(
    r'[\s"]*([^\W\d]\w*)["\s=:,;|]+(?:np\.array)?[\[(]*([-+.\deE,;|\s]+)[\]);]*\s*'
)
_ASSIGNED = re.compile(rf"""(?<![\w.])([xyz])["']?\s*[=:]\s*({_NUMBER})(?![\w.]|,\d)""", re.I)
_LABELLED = re.compile(rf"([^\[({{<]*){_OPEN}([-+.\deEdD,;\s]+){_CLOSE}([^\[({{<]*)")
_LEAD = re.compile(  # seeds = np.array([[, or OpenFOAM's count
    rf"^\s*(?:[\w.]+\s*=\s*(?=\[\s*$|\[[^\]]*(?:;|$)|[a-z.]*{_OPEN}\s*{_OPEN}))?"
    rf"(?:(?:np\.|numpy\.)?array(?=\()|\d+(?=\(\())?"
)
_BRACKETED = re.compile(
    rf"[\s\[({{<]*+(?:(?:[-+.\d]|nan|inf)(?:[^\])}}>]|{_CLOSE}[,;\s]*+{_OPEN})*+)?[\])}}>,;\s]*+"
)


def plain_lines(lines: list[Line]) -> list[Line]:
    """Each line keeps its number, for messages."""
    lines = [(number, _plain(text)) for number, text in _without_xmdv_header(lines)]
    for place, (_, text) in enumerate(lines[:10]):
        if factor := re.fullmatch(r"\s*1\.0*(e[-+]\d{2,3}) \*\s*", text):  # MATLAB divided by it
            return [(n, re.sub(r"[\d.]+", rf"\g<0>{factor[1]}", t)) for n, t in lines[place + 1 :]]
    return _without_labels(_without_brackets(_upright(lines)))


def _plain(text: str) -> str:
    for pattern, plain in _REWRITES.items() if re.search(r"[\[(#/%!:)=]", text) else ():
        text = re.sub(pattern, plain, text)
    if not _FORTRAN.fullmatch(text):
        return text
    between = "," if "," in text else " "
    text = re.sub(r"(?<![\w.])(\d)\*([^\s,*]+)", lambda m: between.join([m[2]] * int(m[1])), text)
    text = re.sub(r"(\.\d*)(?:[qQ]|(?=[-+][1-3]\d\d(?![\d.])))", r"\1E", text)  # 0.1+100
    return re.sub(r"(?<=\d)-(?=\d*\.\d)", " -", text)  # in fields of fixed width


def _without_xmdv_header(lines: list[Line]) -> list[Line]:
    """VisIt's .okc has two counts, then a line for each column's name and for each one's range."""
    counts = re.fullmatch(r"\s*(\d{1,4})\s+(\d{1,18})(\s+\d+)?\s*", lines[0][1])
    names = ["_".join(text.split()) for _, text in lines[1 : 1 + int(counts[1])]] if counts else []
    if not (counts and all(name[:1].isalpha() for name in names) and has_names(names)):
        return lines
    rows = [line for line in lines[1 + 2 * len(names) :] if line[1].strip()]
    if len(rows) != int(counts[2]):
        raise InputError(f"it is truncated or damaged: it has {len(rows)} of its {counts[2]} rows")
    return [(2, ",".join(names)), *rows]


def _upright(lines: list[Line]) -> list[Line]:
    """Turn a table that has a row for each component: x, y and z, or others to be refused."""
    rows = {n: match for n, text in lines[:50] if (match := _AXIS_ROW.fullmatch(text))}
    names = [match[1] for match in rows.values()]
    if not (has_names(names[:4]) or is_curvilinear(names[:4]) or names[:2] == ["u", "v"]):
        return lines
    lists = [match[2].strip(" \t,;|") for match in rows.values()]
    cells = [re.split(r",?[\s;|]+" if re.search(r"[\s;|]", text) else ",", text) for text in lists]
    if len(set(map(len, cells))) > 1:
        raise InputError("it has a row for each axis, but not as many numbers in each")
    turned = [(0, ";".join(names))] + [(min(rows), ";".join(s)) for s in zip(*cells, strict=True)]
    return turned + [line for line in lines if line[0] > min(rows) and line[0] not in rows]


def _without_brackets(lines: list[Line]) -> list[Line]:
    plain: list[Line] = []
    depth, shares = 0, []
    for number, text in lines:
        body = _LEAD.sub("", text) if re.search(_OPEN, text) else text
        accounting = "(" in body and re.search(r"\(\s*[\d.]+\s*\)", body)  # a negative number
        if accounting or not ((depth or re.match(_OPEN, body)) and _BRACKETED.fullmatch(body)):
            plain.append((number, text))
            continue
        matlab = "(" not in body and re.match(r"[^;]*\d\.?[, ]+[-+.\d][^;]*;", body)
        rows = re.split(rf"{_CLOSE}[,;\s]*{_OPEN}" + "|;" * bool(matlab), body)
        plain += [(number, re.sub(f"{_OPEN}|{_CLOSE}", " ", row).strip(" \t,;")) for row in rows]
        shares += [number] * (not depth and len(rows) > 1 and not matlab)
        depth = max(depth + len(re.findall(_OPEN, body)) - len(re.findall(_CLOSE, body)), 0)
    if depth:
        raise InputError("a bracket is never closed; is it truncated?")
    if len(shares) > 1:
        raise InputError(f"line {shares[0]} has several points; put one seed on each line")
    return plain


def _without_labels(lines: list[Line]) -> list[Line]:
    """Take "inlet: (1, 2, 3)" or "x=1 y=2 z=3" for a row, if all rows to the end are so."""
    found: list[Line] = []
    for number, text in (line for line in lines if not COMMENT.match(line[1])):
        assigned = sorted((axis.lower(), value) for axis, value in _ASSIGNED.findall(text))
        seed, label = "", text
        if "".join(axis for axis, _ in assigned) in ("xy", "xyz"):
            seed, label = " ".join(value for _, value in assigned), _ASSIGNED.sub(" ", text)
        elif labelled := _LABELLED.fullmatch(text):
            seed, label = labelled[2], f"{labelled[1]} {labelled[3]}"
        if len(re.findall(rf"(?<![\w.]){_NUMBER}", label)) > 1 or (
            found and not seed and text.strip()
        ):
            return lines  # more numbers than an id could be the seed themselves
        found += [(number, seed)] * bool(seed)
    return [line for line in lines if not found or line[0] < found[0][0]] + found
