"""What erasure does to new rows when it is fitted on about as many rows as columns."""

import numpy as np
import torch
from concept_erasure import LeaceEraser
from sklearn.neighbors import NearestNeighbors

import spectral_arl as sa

from . import data
from .report import markdown


def neighbours(rows: np.ndarray) -> np.ndarray:
    return NearestNeighbors(n_neighbors=10).fit(rows).kneighbors(return_distance=False)


def main() -> None:
    X, _, s = data.embeddings("reviews")
    new, table = X[-5000:], []
    before = neighbours(new)
    for n in (300, 384, 400, 4000):
        theirs = LeaceEraser.fit(torch.tensor(X[:n]), torch.tensor(np.eye(5)[s[:n]]))
        erased = [sa.erase(X[:n], s[:n], ridge=ridge).transform(new) for ridge in ("auto", 0)]
        after = map(neighbours, [*erased, theirs(torch.tensor(new)).numpy()])
        kept = [(before[:, :, None] == found[:, None]).any(axis=2).mean() for found in after]
        table.append([f"{n:,}", *(f"{share:.1%}" for share in kept)])
    print(markdown(["rows", "`sa.erase`", "`ridge=0`", "concept-erasure"], table))


if __name__ == "__main__":
    main()
