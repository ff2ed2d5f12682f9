"""Train a network on review embeddings with `sa.leakage` added to its loss.

The rows are split as in `benchmarks.erasure`: probes train on rows that the network never saw.
"""

import numpy as np
import torch

import spectral_arl as sa

from . import data
from .erasure import probe_aucs, protocol
from .report import command_line, markdown

WEIGHTS = (0, 1, 3, 10)
WIDTH, BATCH = 16, 512


def train(X: torch.Tensor, y: torch.Tensor, s: torch.Tensor, weight: float, epochs: int):
    """The network up to its narrow layer, and the head that predicts y from there."""
    body = torch.nn.Sequential(
        torch.nn.Dropout(0.3),
        torch.nn.Linear(X.shape[1], 128),
        torch.nn.ReLU(),
        torch.nn.Linear(128, WIDTH),
    )
    head = torch.nn.Linear(WIDTH, 2)
    optimizer = torch.optim.AdamW([*body.parameters(), *head.parameters()], 1e-3)
    for _ in range(epochs):
        for rows in torch.randperm(len(X)).tensor_split(max(1, len(X) // BATCH)):
            Z = body(X[rows])
            loss = torch.nn.functional.cross_entropy(head(Z), y[rows])
            optimizer.zero_grad()
            (loss + weight * sa.leakage(Z, s[rows])).backward()
            optimizer.step()
    return body.eval(), head


def run(X: np.ndarray, y: np.ndarray, s: np.ndarray, weight: float, seed: int, epochs: int) -> list:
    fit, _, test = protocol(len(X))
    torch.manual_seed(seed)
    rows = torch.tensor((X - X[fit].mean(axis=0)) / X[fit].std(), dtype=torch.float32)
    body, head = train(rows[fit], torch.tensor(y[fit]).long(), torch.tensor(s[fit]), weight, epochs)
    with torch.no_grad():
        Z = body(rows)
        accuracy = np.mean(head(Z[test]).argmax(dim=1).numpy() == y[test])
    Z = Z.double().numpy()
    aucs = probe_aucs(Z, s, seed)
    return [accuracy, sa.leakage(Z[test], s[test]), aucs["linear"], max(aucs.values())]


def main() -> None:
    args = command_line(__doc__, "a few generated rows").parse_args()
    X, y, s = data.gaussian(600, 12, "float64") if args.quick else data.embeddings("reviews")
    seeds, epochs, table = (1, 2, []) if args.quick else (3, 20, [])
    for weight in WEIGHTS:
        found = [run(X, y, s.astype(int), weight, seed, epochs) for seed in range(seeds)]
        worst = np.mean(found, axis=0)[0], *np.max(found, axis=0)[1:]
        table.append([weight, *(f"{value:.3f}" for value in worst)])
    print(markdown(["weight", "task accuracy", "leakage", "linear AUC", "best AUC"], table))


if __name__ == "__main__":
    main()
