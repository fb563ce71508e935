"""The words that move a score: in one text, and in a whole column.

They are read from the linear model of the terms, whose score a booster or a kernel model then builds on.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from glassfit.estimators.blend import heaviest_member
from glassfit.estimators.linear.text import word_weights
from glassfit.runtime.arrays import Floats
from glassfit.tables.text.features import TextFeatures
from glassfit.tables.text.vocabulary import Vocabulary
from glassfit.tables.text.words import is_unspaced, pieces_of, words_of

_LEAST_SHARE = 0.1  # of the strongest word's push, for another to be named


def term_weights(model: Any, text: TextFeatures) -> Floats:
    """(term, score): what a unit of each term adds. Of two classes, the score is the second's."""
    model = heaviest_member(model)  # whose schema a blend has
    if text.labels:
        return text.coef.astype(np.float64)
    return word_weights(model.model_, model.schema_, text.position)


def words_behind(vocabulary: Vocabulary, texts: list[str], weights: Floats, most: int) -> Iterator[list[str]]:
    """For each text, its words and pairs that add the most by `weights`, with a word's pieces counted in."""
    terms, pairs = (
        vocabulary.weigh(vocabulary.split(texts)),
        range(len(vocabulary.words), vocabulary.first_piece),
    )
    for text, first, last in zip(texts, terms.indptr, terms.indptr[1:], strict=False):
        places = terms.indices[first:last]
        added = dict(zip(places.tolist(), (terms.data[first:last] * weights[places]).tolist(), strict=True))
        pushes = {vocabulary.terms[at]: amount for at, amount in added.items() if at in pairs}
        for phrase in _phrases(vocabulary, dict.fromkeys(words_of(text))):
            pushes[phrase] = sum(added.get(at, 0.0) for at in _terms_of(vocabulary, phrase))
        least = _LEAST_SHARE * max(pushes.values(), default=0.0)
        yield [phrase for phrase, push in _strongest(pushes, most) if push >= least]


class ColumnWords:
    """Each known word, with the score of a text of that word alone; and each pair, with its own weight."""

    def __init__(self, vocabulary: Vocabulary, weights: Floats) -> None:
        words = [*vocabulary.words, *(piece for piece in vocabulary.pieces if is_unspaced(piece))]
        pairs = slice(len(vocabulary.words), vocabulary.first_piece)
        self._phrases = words + vocabulary.terms[pairs]
        self._scores = np.vstack([vocabulary.weigh(vocabulary.split(words)) @ weights, weights[pairs]])

    def strongest(self, score: int, sign: float, most: int) -> list[tuple[str, float]]:
        """Those that raise one score the most, or with a negative `sign` lower it."""
        pushes = sign * self._scores[:, score]
        top = np.argsort(-pushes, kind="stable")[: 20 * most].tolist()
        found = _strongest({self._phrases[at]: float(pushes[at]) for at in top}, most)
        return [(phrase, sign * push) for phrase, push in found]


def _phrases(vocabulary: Vocabulary, words: Iterable[str]) -> Iterator[str]:
    """Where a script has no spaces, the known runs of characters stand in for words."""
    for word in words:
        if is_unspaced(word):
            yield from (piece for piece in pieces_of(word, False) if piece in vocabulary.piece_places)
        else:
            yield word


def _terms_of(vocabulary: Vocabulary, word: str) -> list[int]:
    pieces = (
        vocabulary.piece_places.get(piece) for piece in dict.fromkeys(pieces_of(word, vocabulary.has_pieces))
    )
    return [
        vocabulary.word_places.get(word, -1),
        *(vocabulary.first_piece + at for at in pieces if at is not None),
    ]


def _strongest(pushes: dict[str, float], most: int) -> list[tuple[str, float]]:
    """The largest positive ones, less any that repeats a word or a character of a larger."""
    found: list[tuple[str, float]] = []
    named: set[str] = set()
    for phrase, push in sorted(pushes.items(), key=lambda item: -item[1]):
        if push <= 0 or len(found) == most:
            break
        if named.isdisjoint(parts := phrase if is_unspaced(phrase) else phrase.split()):
            found.append((phrase, push))
            named.update(parts)
    return found
