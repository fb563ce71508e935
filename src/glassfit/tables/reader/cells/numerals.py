"""Numbers as written: `1,234.5`, `1.234,5`, `1 234`, `$12`, `(12)`, `12-`, `12 %`, `12 kg`, `$1.2M`."""

import polars as pl

OTHER_MARK = {".": ",", ",": "."}

_CURRENCY = (
    r"(?:[A-Z]{1,2}\$|\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|INR|KRW|CAD|AUD|BRL|SEK|NOK|DKK|PLN"
    r"|kr\.?|zł|Kč|Rs\.?|円|원|元)"
)
MEASURE = (
    "(?:kg|mg|lbs?|oz|km|cm|mm|ft|mi|ml|mL|m[²2³3]|sq ?ft"
    "|km/h|m/s|mph|mpg|kWh?|hp|°[CF]?|℃|ms|min|[kMG]?Hz|hPa)"
)
_AFTER = rf"(?: ?(?:%|{_CURRENCY}|{MEASURE})| [gmlLshtWV])"
_INFINITY = r"(?i:[-+]?inf(?:inity)?)"
_TYPOGRAPHIC = {
    **{chr(0xFF10 + digit): str(digit) for digit in range(10)},
    **dict.fromkeys("\u2212\u2013\uff0d", "-"),
    "\uff0e": ".",
    "\uff0c": ",",
    "\uff05": "%",
    "\u2019": "'",
}
_UNIT_BEFORE, _UNIT_AFTER = rf"^[-+(]?({_CURRENCY})", rf"[0-9.,)]({_AFTER})[-)]?$"


def _pattern(mark: str) -> str:
    point, other = f"[{mark}]", f"[{OTHER_MARK[mark]}]"
    groups = [rf"[1-9][0-9]{{0,2}}(?:{separator}[0-9]{{3}})+" for separator in (other, " ", "'")]
    if mark == ".":
        groups.append("[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}")  # lakhs and crores
    ungrouped = rf"(?:[0-9]+(?:{point}[0-9]*)?|{point}[0-9]+)(?:[eE][-+]?[0-9]+)?"
    body = rf"(?:{ungrouped}|(?:{'|'.join(groups)})(?:{point}[0-9]+)?)"
    before = f"{_CURRENCY} ?"
    amount = f"(?:{before}{body}|{body}{_AFTER}?)"
    forms = (
        f"[-+]?{amount}",
        f"{amount}-",
        rf"\({amount}\)",
        rf"{before}(?:-{body}|\({body}\))",
        rf"\({body}\){_AFTER}",
        _INFINITY,
    )
    return f"^(?:{'|'.join(forms)})$"


PATTERNS = {mark: _pattern(mark) for mark in OTHER_MARK}


_POWERS = {"k": 3, "m": 6, "mn": 6, "mm": 6, "b": 9, "bn": 9, "t": 12, "tn": 12}
_POWERS |= {"thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_MAGNITUDE = "[kKMB]|[mMbBtT]n|(?i:thousand|million|billion|trillion)"
_MONEY_MAGNITUDE = f"{_MAGNITUDE}|[mbT]|MM"  # elsewhere 1.8m is a length, and 2.0T an engine


def split_suffixes(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Each cell without a magnitude or a plus after its digits, and that power of ten: 0 for a bare plus."""
    parts = [
        text.str.extract_groups(rf"^(.*[0-9])(?: ?({words})\+?|\+)(\)?(?: ?{_CURRENCY})?)$").struct.unnest()
        for words in (_MAGNITUDE, _MONEY_MAGNITUDE)
    ]
    is_money = text.str.contains(_CURRENCY)
    digits, word, end = (money.zip_with(is_money, other) for other, money in zip(*parts, strict=True))
    power = word.str.to_lowercase().replace_strict(_POWERS, default=0, return_dtype=pl.Int32)
    return (digits + end).fill_null(text).alias(text.name), power.set(digits.is_null(), None)


def may_have_suffixes(text: pl.Series) -> bool:
    return text.str.contains(r"[0-9](?:\+$| ?[kKmMbBtT])").any()


def in_ascii(text: pl.Series) -> pl.Series:
    return text.str.replace_many(list(_TYPOGRAPHIC), list(_TYPOGRAPHIC.values()))


def units(numerals: pl.Series) -> pl.Series:
    """The currency, percent sign or measure of each; null where there is none."""
    return numerals.str.extract(_UNIT_BEFORE).fill_null(numerals.str.extract(_UNIT_AFTER)).str.strip_chars()


def bare(numerals: pl.Series) -> pl.Series:
    """The digits, marks and exponent of each, without sign or unit."""
    if not numerals.str.contains("[^-+0-9.,eE]").any():
        return numerals.str.strip_chars("+-")
    numerals = numerals.str.replace(rf"^[-+(]?(?:{_CURRENCY} ?)?[-(]?", "")
    return numerals.str.replace(rf"\)?{_AFTER}?[-)]?$", "")


def read_numbers(text: pl.Series, mark: str, dtype: pl.DataType, suffixed: bool = False) -> pl.Series:
    """Each cell as a number with `mark` as the decimal mark, or null. `12%` is 0.12."""
    text, power = in_ascii(text), pl.zeros(len(text), pl.Int32, eager=True)
    if suffixed:
        text, power = split_suffixes(text)
    text = text.set(~text.str.contains(PATTERNS[mark]).fill_null(False), None)
    digits = bare(text).str.replace_many([OTHER_MARK[mark], " ", "'", mark], ["", "", "", "."])
    power = power.fill_null(0) - 2 * text.str.contains("%", literal=True).cast(pl.Int32)
    if (is_scaled := power != 0).any():
        # Moving the point in the text gives the very float that 0.123 does, which 12.3 / 100 does not.
        exponent = digits.str.extract("[eE](.*)").cast(pl.Int32, strict=False).fill_null(0) + power
        moved = digits.str.replace("[eE].*", "") + "e" + exponent.cast(pl.String)
        digits = moved.zip_with(is_scaled, digits)
    values = digits.cast(dtype, strict=False)
    return (-values).zip_with(text.str.contains(r"^[^0-9]*[-(]|-$"), values).alias(text.name)
