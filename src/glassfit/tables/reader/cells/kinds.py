"""From evidence to a column's kind: numbers, dates, booleans or labels."""

from glassfit.tables.reader.cells.evidence import TypeEvidence
from glassfit.tables.record import Kind

_FEW_WORDS = 10  # more distinct words than this, in over a tenth of the cells, make a column text


def kind_of(seen: TypeEvidence) -> Kind:
    counts = seen.counts
    if not counts["filled"]:
        return "empty"
    kind: Kind
    for kind in ("boolean", "time", "duration"):
        if counts[kind] == counts["filled"]:
            return kind
    if counts["code"] and not (counts["only ."] or counts["only ,"] or counts["either"]):
        return "text"
    if counts["date"] == counts["month"] > 0 and not _proves_months(seen):
        return "text"
    n_doubtful, doubtful = (0, set()) if proves_suffixes(seen) else (counts["suffixed"], seen.suffixed)
    if len(seen.words | doubtful) > _FEW_WORDS and 10 * (counts["word"] + n_doubtful) > counts["filled"]:
        return "text"
    if 2 * (counts["number"] - n_doubtful) > counts["filled"]:
        return "number"
    return "date" if 2 * counts["date"] > counts["filled"] else "text"


def proves_suffixes(seen: TypeEvidence) -> bool:
    """`$5M` and `1.2K` are amounts, but `4B` may be a flat, `6M` an age, `18K` gold and `65+` a band."""
    counts = seen.counts
    if counts["suffixed amount"] or seen.words:
        return bool(counts["suffixed amount"])
    is_varied = counts["millions"] or len(seen.suffixed) > _FEW_WORDS
    return not counts["scaled"] or bool(counts["thousands"] and is_varied)


def _proves_months(seen: TypeEvidence) -> bool:
    """`2011-12` is a season beside `2010-11` or `2012-13`, and a month beside `2011-11`."""
    counts = seen.counts
    return (
        counts["season"] < counts["month"] and 10 * (counts["filled"] - counts["month"]) <= counts["filled"]
    )


def has_many_numbers(seen: TypeEvidence) -> bool:
    counts = seen.counts
    n_numbers = counts["number"] - (0 if proves_suffixes(seen) else counts["suffixed"])
    return 2 * n_numbers > counts["filled"] and not counts["code"]
