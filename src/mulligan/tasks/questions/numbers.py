"""How numbers are written in answers: digit groups, decimal marks and exponents."""

import re
from collections.abc import Iterable
from fractions import Fraction
from typing import Literal

DecimalMark = Literal["point", "comma"]

_GROUP_SEPARATOR = "[ '\N{RIGHT SINGLE QUOTATION MARK}\xa0\u2009\u202f]"
NUMBER_PATTERN = (
    r"(?:[1-9]\d{0,2}(?:,\d{3})+(?!\d)|[1-9]\d?(?:,\d\d)+,\d{3}(?!\d)"
    rf"|[1-9]\d{{0,2}}(?:{_GROUP_SEPARATOR}\d{{3}})+(?![\d/])|\d+|(?<![\w.])(?=\.\d))"
    r"(?:\.\d+)?(?:[eE][-+]?\d{1,3}(?!\w))?"
)
"""An unsigned number with a decimal point."""
_SINGLE_NUMBER = re.compile(
    rf"(?P<prefix>[^\d(\[{{.,]*+)(?P<number>\d(?:\d|(?:[.,]|{_GROUP_SEPARATOR})(?=\d))*+)"
    r"(?P<suffix>(?:[eE][-+]?\d++)?\D*+)"
)
_WITH_DECIMAL_POINT = re.compile(NUMBER_PATTERN)
_ACCOUNTING_NEGATIVE = re.compile(
    r"([$€£¥]?) ?(?:\(([$€£¥]?\d[\d.,]*+(?: ?[€%])?)\)|(\d[\d.,]*+)-)"
)
_SWAP_MARKS = str.maketrans(".,", ",.")


def parse_number(text: str) -> Fraction:
    """The exact value of a match of `NUMBER_PATTERN`."""
    return Fraction(re.sub(f",|{_GROUP_SEPARATOR}", "", text))


def list_decimal_marks(text: str) -> set[DecimalMark]:
    """The decimal marks under which the number in `text` is well formed.

    The set is empty unless `text` holds exactly one number, and that has a point or a comma.
    """
    match = _SINGLE_NUMBER.fullmatch(text)
    if not match or not {".", ","} & set(number := match["number"]):
        return set()
    readings: dict[DecimalMark, str] = {"point": number, "comma": number.translate(_SWAP_MARKS)}
    return {mark for mark, reading in readings.items() if _WITH_DECIMAL_POINT.fullmatch(reading)}


def convert_decimal_comma(text: str) -> str:
    """`1.234,5 kg` as `1234.5 kg`. `list_decimal_marks(text)` must contain `comma`."""
    match = _SINGLE_NUMBER.fullmatch(text)
    assert match
    return match["prefix"] + match["number"].replace(".", "").replace(",", ".") + match["suffix"]


def convert_accounting_negative(text: str, decimal_mark: DecimalMark | None) -> str:
    """`(12)` or `12-` as `-12`. Any other text, such as the pair `(1,2)`, is returned unchanged."""
    if not (match := _ACCOUNTING_NEGATIVE.fullmatch(text)):
        return text
    number = match[1] + (match[2] or match[3])
    is_pair = "," in number and not {"point", decimal_mark} & list_decimal_marks(number)
    return text if is_pair else f"-{number}"


def infer_decimal_mark(cells: Iterable[str], delimiter: str | None) -> DecimalMark | None:
    """The decimal mark of a column, or None if its unambiguous numbers do not settle it.

    Spreadsheets write semicolons in locales with a decimal comma, so such a file has no default.
    In any other, `1,2` may be a list, and only a longer number counts as evidence of a comma.
    """
    evidence: set[DecimalMark] = set()
    for cell in cells:
        marks = list_decimal_marks(cell)
        is_conclusive = marks == {"point"} or re.search(r"\.\d{3},|,\d{3}", cell)
        if len(marks) == 1 and (is_conclusive or delimiter in (";", "\t", "|")):
            evidence |= marks
    if delimiter == ";":
        return evidence.pop() if len(evidence) == 1 else None
    return None if "comma" in evidence else "point"
