"""Shortening long names: both ends are kept, no number is cut, and different names stay different."""

import re
from collections import defaultdict
from collections.abc import Iterable
from os.path import commonprefix

_NUMBER = re.compile(r"(?:(?<!\w)[-+])?\.?\d+(?:[.,:/-]\d+)*(?:[eE][-+]?\d+)?")  # dates and times too
_WORD_END = re.compile(r"[^\W_]{0,8}$")
_LONGEST_NUMBER = 80  # a longer run of digits is a code, which may be cut
_SHORTEST = 8


def one_line(text: object) -> str:
    return " ".join(str(text).splitlines())


def _outside_number(text: str, at: int) -> tuple[int, int]:
    """The nearest places to cut at or before `at`, and at or after it."""
    for number in _NUMBER.finditer(text):
        if number.start() >= at:
            break
        if at < number.end() and len(number[0]) <= _LONGEST_NUMBER:
            return number.span()
    return at, at


def clipped(text: object, most: int) -> str:
    """About `most` characters, with an ellipsis in place of the middle."""
    whole = one_line(text)
    if len(whole) <= most:
        return whole
    n_last = most // 3
    # A number at either end of the text is kept whole, and any other that the cut would split is dropped.
    before, after = _outside_number(whole, most - 1 - n_last)
    head = before or after
    before, after = _outside_number(whole, len(whole) - n_last)
    tail = before if after == len(whole) else after
    return whole if tail <= head + 1 else f"{whole[:head]}…{whole[tail:]}"


def distinct_labels(names: Iterable[object], most: int) -> list[str]:
    """A label of about `most` characters for each name. Only equal names get equal labels."""
    texts = list(map(str, names))
    labels, taken = _where_they_differ(list(dict.fromkeys(texts)), most), set()
    for text in sorted(labels, key=lambda text: labels[text] != text):  # a whole name keeps its label
        stem, copy = labels[text], 1
        while labels[text] in taken:
            copy += 1
            labels[text] = f"{stem} ({copy})"
        taken.add(labels[text])
    return [labels[text] for text in texts]


def _where_they_differ(texts: list[str], most: int) -> dict[str, str]:
    """Texts that would be clipped alike show their beginning, and then the place where they part."""
    labels = {text: clipped(text, most) for text in texts}
    groups = defaultdict(list)
    for text, label in labels.items():
        groups[label].append(text)
    for alike in groups.values():
        if len(alike) == 1 or most < _SHORTEST:
            continue
        shared = _WORD_END.sub("", commonprefix(alike))  # noqa: RUF071 (these are not paths)
        start = min(_outside_number(text, len(shared))[0] for text in alike)
        head = one_line(shared[: _outside_number(alike[0], min(start, most // 4))[0]])
        rests = _where_they_differ([text[start:] for text in alike], most - most // 4 - 1)
        for text in alike:
            labels[text] = head + ("…" if start > len(head) else "") + rests[text[start:]]
    return labels
