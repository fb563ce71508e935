"""What a column of strings holds: categories, identifiers, free text, or labels made of shared words.

It is decided from the distinct strings and their counts alone, whatever the target and the order of the rows.
"""

import heapq
import re
import zlib
from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np

from glassfit.runtime.arrays import Ints
from glassfit.runtime.errors import listing
from glassfit.tables.cells import TEXT_CONTENTS, Content
from glassfit.tables.text.words import MIN_ROWS, is_unspaced

_SAMPLE, _SAMPLE_CHARACTERS = 1000, 300
_NEARLY_ALL = 0.95
_FEW_LABELS, _MANY_LABELS = 30, 100
_SENTENCE_WORDS = 6
_LONG_CODE = 16
_WORD = re.compile(r"[\"'(\[¿¡«“\u2018#*]*([^\W\d_][^\s\d_@=\\]*?)[\"')\],.;:!?»”\u2019…*]*")
_LETTERS = re.compile(r"[^\W\d_]+")


def content_of(labels: list[str], counts: Ints, is_categorical: bool = False) -> Content:
    """`is_categorical` is for a categorical dtype, whose strings stay labels unless most rows' are rare."""
    if len(labels) <= _FEW_LABELS:
        return ""
    rare = counts[counts < MIN_ROWS].sum() / counts.sum()
    if is_categorical and rare < 0.5:
        return ""
    is_unique, joined = len(labels) >= _NEARLY_ALL * counts.sum(), "".join(labels)
    if " " in joined or not (joined.isascii() and joined.isprintable()):
        sample = _sample(labels)
        if _are_sentences(sample):
            return "free text"
        if (len(labels) >= _MANY_LABELS or rare >= 0.3) and _are_phrases(sample, is_unique):
            return "untidy labels"
    if is_unique and not is_categorical:
        return "identifiers"
    are_codes = rare >= 0.5 and 2 * sum(len(own) >= _LONG_CODE and " " not in own for own in labels) >= len(
        labels
    )
    return "identifiers" if are_codes else ""


def settled_content(
    name: str, labels: list[str], counts: Ints, text: Collection[str] | None, is_categorical: bool
) -> Content:
    """`text` names the columns that the user says are text, and is `None` if they said nothing."""
    if text is not None and name in text:
        is_free = len(labels) > _FEW_LABELS and _are_sentences(_sample(labels))
        return "free text" if is_free else "untidy labels"
    content = content_of(labels, counts, is_categorical)
    return "" if text is not None and content in TEXT_CONTENTS else content


def content_notices(contents: Mapping[str, Content], how: str) -> list[str]:
    """What was decided. `how` is the way to decide otherwise."""
    notices = []
    for content in TEXT_CONTENTS:
        if names := [name for name in contents if contents[name] == content]:
            notices.append(f"Learning from the words of {listing(names)}, as {content}; see {how}.")
    if names := [name for name in contents if contents[name] == "identifiers"]:
        notices.append(
            f"Reading {listing(names)} as identifiers: "
            f"a value that fewer than {MIN_ROWS} rows share is not learned."
        )
    return notices


def _are_sentences(sample: list[str]) -> bool:
    texts = [_parts(text) for text in sample]
    return bool(np.mean(list(map(len, texts))) >= _SENTENCE_WORDS) and _share_words(texts)


def _are_phrases(sample: list[str], is_unique: bool) -> bool:
    """People's names are not: they have two words or so, and nearly all differ."""
    texts = list(map(_plain_words, sample))
    lengths = np.array(list(map(len, texts)))
    return bool(
        np.mean(lengths > 1) >= 0.5 and (lengths.mean() > 2.5 or not is_unique) and _share_words(texts)
    )


def _share_words(texts: list[list[str]]) -> bool:
    """A word that nearly all have, as in "Customer AB", tells no label from another."""
    uses = Counter(word for own in texts for word in set(own))
    shared = {word for word, n in uses.items() if 1 < n < _NEARLY_ALL * len(texts)}
    return 2 * sum(not shared.isdisjoint(own) for own in texts) >= len(texts)


def _sample(labels: list[str]) -> list[str]:
    starts = [label[:_SAMPLE_CHARACTERS] for label in labels]
    return heapq.nsmallest(_SAMPLE, starts, key=lambda text: zlib.crc32(text.encode(errors="replace")))


def _parts(text: str) -> list[str]:
    """What stands between spaces and has a letter. Of a script without spaces, every two characters."""
    parts = []
    for part in text.lower().split():
        if "://" in part or not _LETTERS.search(part):
            continue
        runs = [] if part.isascii() else list(filter(is_unspaced, _LETTERS.findall(part)))
        parts += [run[at : at + 2] for run in runs for at in range(0, len(run), 2)] or [part]
    return parts


def _plain_words(text: str) -> list[str]:
    """Without the parts that are codes or addresses."""
    return [match[1] for match in map(_WORD.fullmatch, _parts(text)) if match]
