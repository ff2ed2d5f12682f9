"""Sparse rows that are centred and scaled, without being made dense."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from spectral_arl_backends import Host

_FEW_COLUMNS = 12


@dataclass(frozen=True)
class CentredSparse:
    """The rows of the SciPy CSR `matrix`, each less `offset`, in float64."""

    matrix: Any
    offset: Host

    @classmethod
    def of(cls, block: Any, shift: Host, scale: Host | None = None) -> "CentredSparse":
        """Represent (block - shift) * scale, for a sparse `block`.

        A column that is mostly filled, such as a date, may lie far from 0, and is shifted at once
        to keep its digits. In the others, the zeros are as far from the shift as it is from 0.
        """
        full = np.bincount(block.indices, minlength=len(shift)) > block.shape[0] / 2
        matrix = shifted(block, np.where(full, shift, 0))
        offset = np.where(full, 0, shift)
        if scale is not None:
            matrix.data *= scale[matrix.indices]
            offset = offset * scale
        return cls(matrix, offset)

    def times(self, weights: Host) -> Host:
        """Multiply the centred rows by a dense matrix."""
        product = _product(self.matrix, weights)
        product -= self.offset @ weights
        return product

    def adjoint(self, values: Host) -> Host:
        """Multiply the transpose of the centred rows by a dense matrix."""
        shift: Host = np.outer(values.sum(axis=0), self.offset).T
        return np.asarray(_product(self._transposed, values) - shift)

    @cached_property
    def _transposed(self) -> Any:
        return self.matrix.T

    def inner(self, other: "CentredSparse") -> Host:
        """The inner product of each row with each of the `other` rows."""
        products = (self.matrix @ other.matrix.T).toarray()
        products -= self.times(other.offset[:, None])
        products -= other.matrix @ self.offset
        return np.asarray(products)

    def squared_lengths(self) -> Host:
        """The squared Euclidean norm of each centred row."""
        squares = self.matrix.power(2) @ np.ones(len(self.offset))
        return np.asarray(squares - 2 * (self.matrix @ self.offset) + self.offset @ self.offset)


def shifted(block: Any, shift: Host) -> Any:
    """Return block - shift as a new CSR matrix in float64, for a `shift` that is mostly 0."""
    from scipy.sparse import csr_array

    matrix = csr_array(block, copy=True)
    matrix.sum_duplicates()  # in their own type, in which True + True is True
    matrix = matrix.astype("float64", copy=False)
    if shift.any():
        matrix = matrix - csr_array(np.ones((block.shape[0], 1))) @ csr_array(shift[None])
    return matrix


def _product(matrix: Any, dense: Host) -> Host:
    """Multiply a sparse matrix by a dense one.

    SciPy and NumPy are slow on short rows, so a few columns are taken and stored one by one.
    """
    if not 0 < dense.shape[1] <= _FEW_COLUMNS:
        return np.asarray(matrix @ dense)
    return np.array([matrix @ column for column in dense.T]).T
