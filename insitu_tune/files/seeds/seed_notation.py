"""Turn the notations of programming languages into plain rows of numbers."""

import re

from insitu_tune.core.errors import InputError
from insitu_tune.files.table import Line

_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eEdD][-+]?\d+)?"
_OPEN, _CLOSE = r"[\[({<]", r"[\])}>]"
_MARKED = re.compile(r"[\[({<#/%!:)]")
_ODD = re.compile(r"[*qQ]|[-+](?<=[\d.][-+])")
_COMMENT = re.compile(r"\s*(#|//|%|!)")
_REMARK = re.compile(r"([-+.\deEdD,;\s\[\](){}<>]*+)(?:#(?![A-Z/0]+[!?]|N/A)|//|(?<=\s)[%!]).*")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")  # in what was copied from a terminal
_FORTRAN = re.compile(r"[-+.\deEdDqQ*,\s]+")
_ROW_NUMBER = re.compile(r"^\s*(?:\[\d+,?\]|\(\d+\)|\d+[:)])\s+(?=\S)")  # R prints [1,]
_WRAPPER = re.compile(r"\b(?:np|numpy)\.(?:float|int)\d+\(([^()]*)\)")
_LEAD = re.compile(  # seeds = np.array([[, or OpenFOAM's count
    rf"\s*(?:[\w.]+\s*=\s*(?=\[\s*$|\[[^\]]*(?:;|$)|[a-z.]*{_OPEN}\s*{_OPEN}))?"
    rf"(?:(?:np\.|numpy\.)?array(?=\()|\d+(?=\(\())?"
)
_BRACKETED = re.compile(
    rf"[\s\[({{<]*+(?:(?:[-+.\d]|nan|inf)(?:[^\])}}>]|{_CLOSE}[,;\s]*+{_OPEN})*+)?[\])}}>,;\s]*+"
)
_TUPLE = re.compile(rf"{_OPEN}\s*({_NUMBER}(?:[,;\s]+{_NUMBER}){{1,2}})\s*{_CLOSE}")
_ASSIGNED = re.compile(rf"""(?<![\w.])["']?([xyz])["']?\s*[=:]\s*({_NUMBER})(?!\w|,\d)""", re.I)
_AXIS_LIST = re.compile(r"\s*([xyz])\s*[=:]\s*[\[(]([-+.\de,\s]+)[\])][;,\s]*", re.I)
_COMMON_FACTOR = re.compile(r"\s*1\.0*e([-+]\d{2,3}) \*\s*")


def plain_lines(lines: list[Line]) -> list[Line]:
    """Each line keeps its number, for messages."""
    lines = [(number, _plain_numbers(text)) for number, text in _without_xmdv_header(lines)]
    return _with_common_factor(_without_brackets(_without_labels(lines)))


def _plain_numbers(text: str) -> str:
    if text.lstrip().startswith("!"):
        return text.replace("!", "#", 1)
    if _MARKED.search(text):
        text = _without_marks(text)
    return _from_fortran(text) if _FORTRAN.fullmatch(text) and _ODD.search(text) else text


def _without_marks(text: str) -> str:
    text = _ROW_NUMBER.sub("", _WRAPPER.sub(r"\1", _COLOUR.sub("", text)))
    if listed := _AXIS_LIST.fullmatch(text.partition("#")[0]):  # the x of all seeds, not a label
        return f"{listed[1]} {listed[2].replace(',', ' ')}"
    remark = _REMARK.fullmatch(text)
    return remark[1] if remark and len(re.findall(_NUMBER, remark[1])) > 1 else text


def _from_fortran(text: str) -> str:
    between = "," if "," in text else " "
    text = re.sub(r"(?<![\w.])([23])\*([^\s,*]+)", lambda m: between.join([m[2]] * int(m[1])), text)
    text = re.sub(r"(\.\d*)(?:[qQ]|(?=[-+][1-3]\d\d(?![\d.])))", r"\1E", text)  # 0.1+100
    return re.sub(r"(?<=\d)-(?=\d*\.\d)", " -", text)  # in fields of fixed width


def _without_xmdv_header(lines: list[Line]) -> list[Line]:
    """VisIt's .okc has two counts, then a line for each column's name and for each one's range."""
    if not (counts := re.fullmatch(r"\s*(\d{1,4})\s+(\d{1,18})(\s+\d+)?\s*", lines[0][1])):
        return lines
    columns = int(counts[1])
    names = [text.strip() for _, text in lines[1 : 1 + columns]]
    if len(names) < 2 or not all(name[:1].isalpha() for name in names) or names[0].lower() != "x":
        return lines
    rows = [line for line in lines[1 + 2 * columns :] if line[1].strip()]
    if len(rows) != int(counts[2]):
        raise InputError(f"it is truncated or damaged: it has {len(rows)} of its {counts[2]} rows")
    return [(2, " ".join("_".join(name.split()) for name in names)), *rows]


def _without_labels(lines: list[Line]) -> list[Line]:
    """Take "inlet: (1, 2, 3)" or "x=1 y=2 z=3" for a seed, if all rows to the end are so."""
    found: list[Line] = []
    for number, text in lines:
        if not text.strip() or _COMMENT.match(text):
            continue
        if seed := _labelled_seed(text):
            found.append((number, seed))
        elif found or len(re.findall(_NUMBER, text)) > 1:
            return lines
    return found or lines


def _labelled_seed(text: str) -> str | None:
    assigned = sorted((letter.lower(), value) for letter, value in _ASSIGNED.findall(text))
    if "".join(letter for letter, _ in assigned) in ("xy", "xyz"):
        return None if _has_numbers(_ASSIGNED.sub(" ", text)) else " ".join(v for _, v in assigned)
    tuples, label = _TUPLE.findall(text), _TUPLE.sub(" ", text)
    plain = re.search(r"\w", label) and not re.search(f"{_OPEN}|{_CLOSE}", label)
    return tuples[0] if len(tuples) == 1 and plain and not _has_numbers(label) else None


def _has_numbers(label: str) -> bool:
    """Whether there are more than an id, so that they could be the seed themselves."""
    return len(re.findall(rf"(?<![\w.]){_NUMBER}", label)) > 1


def _without_brackets(lines: list[Line]) -> list[Line]:
    plain: list[Line] = []
    depth, shares = 0, []
    for number, text in lines:
        if not depth and not _MARKED.search(text):
            plain.append((number, text))
            continue
        lead = _LEAD.match(text)
        body = re.sub(r",\s*dtype=[\w.]+", "", text[lead.end() if lead else 0 :])
        opened, closed = len(re.findall(_OPEN, body)), len(re.findall(_CLOSE, body))
        accounting = re.search(r"\(\s*[\d.]+\s*\)", body)  # a negative number, to be reported
        inside = depth or re.match(rf"\s*{_OPEN}", body)
        if not inside or accounting or not _BRACKETED.fullmatch(body):
            plain.append((number, text))
            continue
        first, semicolon, _ = body.partition(";")
        matlab = semicolon and "(" not in body and re.search(r"\d\.?[, ]+[-+.\d]", first)
        rows = re.split(rf"{_CLOSE}[,;\s]*{_OPEN}" + "|;" * bool(matlab), body)
        plain += [(number, re.sub(f"{_OPEN}|{_CLOSE}", " ", row).strip(" \t,;")) for row in rows]
        if not depth and len(rows) > 1 and not matlab:
            shares.append(number)
        depth = max(depth + opened - closed, 0)
    if depth:
        raise InputError("a bracket is never closed; is it truncated?")
    if len(shares) > 1:
        raise InputError(f"line {shares[0]} has several points; put one seed on each line")
    return plain


def _with_common_factor(lines: list[Line]) -> list[Line]:
    """MATLAB prints "1.0e+03 *" above numbers that it has divided by that."""
    for place, (_, text) in enumerate(lines[:10]):
        if factor := _COMMON_FACTOR.fullmatch(text):
            scaled = rf"\g<0>e{int(factor[1])}"
            return [(n, re.sub(r"[\d.]+", scaled, t)) for n, t in lines[place + 1 :]]
    return lines
