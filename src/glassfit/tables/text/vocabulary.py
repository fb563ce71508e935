"""The terms of one column of text, and their sublinear TF-IDF."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count, repeat
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from glassfit.runtime.arrays import Flags, Floats, Ints
from glassfit.runtime.storable import require, storable
from glassfit.tables.text.words import MIN_ROWS, has_syllables, may_be_term, pieces_of, words_of


class Tokens(NamedTuple):
    """Lists of strings: list i has the `ids` from `starts[i]`, which are places in `distinct`."""

    distinct: list[str]
    ids: Ints
    starts: Ints

    @classmethod
    def of(cls, lists: Iterable[list[str]]) -> "Tokens":
        place: defaultdict[str, int] = defaultdict(count().__next__)
        ids, starts = array("q"), [0]
        for own in lists:
            ids.extend(map(place.__getitem__, own))
            starts.append(len(ids))
        return cls(list(place), np.array(ids, np.int64), np.array(starts))

    def places(self, known: dict[str, int]) -> Ints:
        """Each token's number in `known`, or -1."""
        return np.fromiter(map(known.get, self.distinct, repeat(-1)), np.int64, len(self.distinct))[self.ids]

    def counts(self, places: Ints, width: int) -> Any:
        """A sparse (list, place) count of the tokens. Those at -1 are left out."""
        is_kept = places >= 0
        starts = np.append(0, is_kept.cumsum())[self.starts]
        index = np.int32 if max(width, len(places)) < 2**31 else np.int64
        parts = np.ones(starts[-1]), places[is_kept].astype(index), starts.astype(index)
        counts = sparse.csr_array(parts, (len(starts) - 1, width))
        counts.sum_duplicates()
        return counts

    def pair_keys(self, places: Ints, width: int) -> Ints:
        """For each token, a number for it and the next of its list; -1 if there is none, or one is at -1."""
        following = np.append(places[1:], -1)[: len(places)]
        following[self.starts[self.starts > 0] - 1] = -1
        return np.where((places >= 0) & (following >= 0), places * width + following, -1)


class Texts:
    """Distinct texts, split into words once."""

    def __init__(self, texts: Iterable[str], has_pieces: bool) -> None:
        self.has_pieces, self.words = has_pieces, Tokens.of(map(words_of, texts))
        self.pieces = Tokens.of(pieces_of(word, has_pieces) for word in self.words.distinct)

    @cached_property
    def word_counts(self) -> Any:
        return self.words.counts(self.words.ids, len(self.words.distinct))

    def piece_counts(self, places: Ints, width: int) -> Any:
        if not len(places):
            return sparse.csr_array((len(self.words.starts) - 1, width))
        return (self.word_counts @ self.pieces.counts(places, width)).sorted_indices()

    def are_mostly_unknown(self, is_word_known: Flags, is_piece_known: Flags) -> Flags:
        """For each text, given which of the distinct words and pieces are known.

        Numbers and signs do not count. Words in syllables take many forms, so each character counts instead.
        """
        words, pieces = self.words.distinct, self.pieces
        votes = np.where(is_word_known, -1.0, 1.0) * np.array([word[0].isalpha() for word in words], bool)
        if (in_syllables := np.fromiter(map(has_syllables, words), bool, len(words))).any():
            is_character = np.array([len(piece) == 1 for piece in pieces.distinct], bool)
            of_characters = pieces.counts(pieces.ids, len(is_character)) @ (
                np.where(is_piece_known, -1.0, 1.0) * is_character
            )
            votes = np.where(in_syllables, of_characters, votes)
        return np.asarray(self.word_counts @ votes > 0)


@storable("Vocabulary")
@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The terms are the `words`, then the `pairs` of neighbouring words, then the `pieces` of words.

    Attributes:
        pairs: Rising, each the first word's place times the number of words, plus the second's.
        idf: Each term's inverse document frequency.
        has_pieces: Whether words in an alphabet have pieces. Those in syllables always do.
        n_rows, n_unusual: The training rows, and those whose words would mostly be unknown without them.
    """

    words: tuple[str, ...]
    pairs: Ints
    pieces: tuple[str, ...]
    idf: Floats
    has_pieces: bool
    n_rows: int
    n_unusual: int

    def __post_init__(self) -> None:
        n_words, pairs = len(self.words), self.pairs
        require(pairs.ndim == 1 and pairs.dtype.kind == "i", "word pairs are whole numbers")
        require((np.diff(pairs, prepend=-1, append=n_words**2) > 0).all(), "word pairs are of known words")
        require(self.idf.shape == (n_words + len(pairs) + len(self.pieces),), "each term has its weight")
        require(((self.idf >= 1) & (self.idf < 100)).all(), "each term's weight is plausible")
        require(0 <= self.n_unusual <= self.n_rows, "the rows' counts agree")

    def __len__(self) -> int:
        return len(self.idf)

    @property
    def first_piece(self) -> int:
        return len(self.words) + len(self.pairs)

    @cached_property
    def word_places(self) -> dict[str, int]:
        return {word: at for at, word in enumerate(self.words)}

    @cached_property
    def piece_places(self) -> dict[str, int]:
        return {piece: at for at, piece in enumerate(self.pieces)}

    @cached_property
    def terms(self) -> list[str]:
        """Each term as text, with a piece in brackets."""
        firsts, seconds = (part.tolist() for part in np.divmod(self.pairs, max(1, len(self.words))))
        pairs = [f"{self.words[a]} {self.words[b]}" for a, b in zip(firsts, seconds, strict=True)]
        return [*self.words, *pairs, *(f"[{piece}]" for piece in self.pieces)]

    def split(self, texts: Iterable[str]) -> Texts:
        return Texts(texts, self.has_pieces)

    def are_mostly_unknown(self, texts: Texts) -> Flags:
        words = np.array([word in self.word_places for word in texts.words.distinct], bool)
        pieces = np.array([piece in self.piece_places for piece in texts.pieces.distinct], bool)
        return texts.are_mostly_unknown(words, pieces)

    def weigh(self, texts: Texts) -> Any:
        """Sparse (text, term): (1 + log count) idf. Words with their pairs have length 1, as have pieces."""
        words, n_words = texts.words, len(self.words)
        places = words.places(self.word_places)
        keys = words.pair_keys(places, n_words)
        found = self.pairs.searchsorted(keys)
        pairs = np.where(np.append(self.pairs, -2)[found] == keys, n_words + found, -1)
        both = words._replace(starts=2 * words.starts)
        blocks = [both.counts(np.stack([places, pairs], axis=1).ravel(), self.first_piece)]
        if self.pieces:
            blocks.append(texts.piece_counts(texts.pieces.places(self.piece_places), len(self.pieces)))
        for block, idf in zip(blocks, np.split(self.idf, [self.first_piece]), strict=False):
            block.data = (1 + np.log(block.data)) * idf[block.indices]
            rows = np.repeat(np.arange(block.shape[0]), np.diff(block.indptr))
            block.data /= np.sqrt(np.bincount(rows, block.data**2))[rows]
        return sparse.hstack(blocks, "csr") if self.pieces else blocks[0]


def learn_vocabulary(texts: Texts, n_rows: Ints, most: int) -> Vocabulary:
    """The terms that several rows share, or the `most` commonest. `n_rows` counts the rows of each text."""
    words, pieces, width = texts.words, texts.pieces, len(texts.words.distinct)

    def rows_with(counts: Any) -> Floats:
        rows = np.bincount(counts.indices, np.repeat(n_rows, np.diff(counts.indptr)), counts.shape[1])
        return rows.astype(np.float64)

    of_words = rows_with(texts.word_counts) * np.fromiter(map(may_be_term, words.distinct), bool, width)
    shared = np.where(of_words[words.ids] >= MIN_ROWS, words.ids, -1)
    keys, pair_ids = np.unique(np.append(-1, words.pair_keys(shared, width)), return_inverse=True)
    of_pairs = rows_with(words.counts(pair_ids[1:] - 1, len(keys) - 1))
    of_pieces = rows_with(texts.piece_counts(pieces.ids, len(pieces.distinct)))

    # Ties go together, so that a pair's words are kept whenever it is.
    frequencies = np.sort(np.concatenate([of_words, of_pairs, of_pieces]))
    least = max(MIN_ROWS, frequencies[-most - 1] + 1 if len(frequencies) > most else 0)
    kept_words, kept_pieces = (
        _sorted(words.distinct, of_words >= least),
        _sorted(pieces.distinct, of_pieces >= least),
    )
    place = np.zeros(width, np.int64)
    place[kept_words] = np.arange(len(kept_words))
    firsts, seconds = np.divmod(keys[1:][of_pairs >= least], max(1, width))
    pairs = place[firsts] * len(kept_words) + place[seconds]
    order = np.argsort(pairs)
    kept = np.concatenate([of_words[kept_words], of_pairs[of_pairs >= least][order], of_pieces[kept_pieces]])
    return Vocabulary(
        tuple(words.distinct[at] for at in kept_words),
        pairs[order],
        tuple(pieces.distinct[at] for at in kept_pieces),
        1 + np.log((1 + n_rows.sum()) / (1 + kept)),
        texts.has_pieces,
        int(n_rows.sum()),
        int(n_rows @ texts.are_mostly_unknown(of_words > least, of_pieces > least)),
    )


def _sorted(strings: Sequence[str], is_kept: Any) -> list[int]:
    """In alphabetical order, since the order of their first use would give away a row's text."""
    return sorted(np.flatnonzero(is_kept).tolist(), key=strings.__getitem__)
