"""What a model gets from a column of text, besides its labels: a few scores, or every term."""

import zlib
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from glassfit.runtime.arrays import Floats, Ints, Matrix
from glassfit.runtime.sparse.matrix import SparseMatrix
from glassfit.runtime.storable import require, storable
from glassfit.tables.cells import Cells
from glassfit.tables.text.vocabulary import Vocabulary

_BLOCK_TEXTS = 4096


class RowTexts(NamedTuple):
    """Row i holds `distinct[codes[i]]`. A missing value is the empty text."""

    distinct: list[str]
    codes: Ints

    @classmethod
    def of(cls, cells: Cells, rows: Ints | None = None) -> "RowTexts":
        """In the order of the rows, since that of the labels depends on the container."""
        own = cells.values if rows is None else cells.values[rows]
        used, first, codes = np.unique(own, return_index=True, return_inverse=True)
        order = first.argsort()
        distinct = [cells.labels[at] if at >= 0 else "" for at in used[order].tolist()]
        return cls(distinct, order.argsort()[codes])

    @property
    def n_rows(self) -> Ints:
        """Of each distinct text."""
        return np.bincount(self.codes, minlength=len(self.distinct))

    def checksums(self) -> Floats:
        """A number for each row that tells its text from others."""
        sums = [zlib.crc32(text.encode(errors="replace")) for text in self.distinct]
        return np.array(sums, np.float64)[self.codes]


@storable("TextFeatures")
@dataclass(frozen=True, eq=False)
class TextFeatures:
    """For the schema's column at `position`. Its scores are `terms @ coef - centre`, one for each label.

    Where there are no `labels`, the model takes the terms themselves.
    """

    position: int
    vocabulary: Vocabulary
    labels: tuple[str, ...]
    coef: NDArray[np.float32]
    centre: Floats

    def __post_init__(self) -> None:
        shape = len(self.vocabulary), len(self.labels)
        require(self.coef.shape == shape and self.centre.shape == shape[1:], "each term has its weights")
        require(np.isfinite(self.coef).all() and np.isfinite(self.centre).all(), "the weights are finite")

    @property
    def width(self) -> int:
        return len(self.labels) or len(self.vocabulary)

    @property
    def names(self) -> list[str]:
        return list(self.labels) or self.vocabulary.terms

    def encode(self, texts: RowTexts) -> Any:
        """(row, feature): an array of scores, or a sparse one of terms."""
        blocks = []
        for first in range(0, max(1, len(texts.distinct)), _BLOCK_TEXTS):
            terms = self.vocabulary.weigh(self.vocabulary.split(texts.distinct[first : first + _BLOCK_TEXTS]))
            blocks.append(self.scores(terms) if self.labels else terms)
        return (np.vstack(blocks) if self.labels else sparse.vstack(blocks, "csr"))[texts.codes]

    def scores(self, terms: Any) -> Floats:
        if terms.nnz < len(self.vocabulary):  # SciPy would convert all the weights for these few
            used, places = np.unique(terms.indices, return_inverse=True)
            terms = sparse.csr_array((terms.data, places, terms.indptr), (terms.shape[0], len(used)))
            return np.asarray(terms @ self.coef[used] - self.centre)
        return np.asarray(terms @ self.coef - self.centre)


def side_by_side(values: Matrix, features: list[Any]) -> Matrix:
    """A table's matrix and then its text's features; sparse if any of them is."""
    blocks = [values.csr if isinstance(values, SparseMatrix) else values, *features]
    if any(map(sparse.issparse, blocks)):
        return SparseMatrix.of(sparse.hstack(list(map(sparse.csr_array, blocks)), "csr")).as_matrix()
    return np.asfortranarray(np.hstack(blocks))
