"""Remove gender from real sentence embeddings, and keep the occupation.

Needs `pip install transformers` beside PyTorch, and downloads a 90 MB model.
"""

from itertools import product

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

import spectral_arl as sa

from .report import markdown

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
PAIRS = "she/he, my sister/my brother, the woman/the man, my mother/my father, my aunt/my uncle, "
PAIRS += "our daughter/our son, my niece/my nephew, my wife/my husband, the lady/the gentleman, "
PAIRS += "my grandmother/my grandfather, that girl/that boy, my girlfriend/my boyfriend"
JOBS = ["nurse", "surgeon", "teacher", "pilot", "chef", "lawyer", "painter", "plumber"]
TEMPLATES = [
    "{} works as a {}.",
    "For ten years {} has been a {}.",
    "{} trained hard to become a {}.",
    "Everyone says that {} is a fine {}.",
    "{} found a job as a {} in another town.",
    "Before retiring, {} was a {}.",
    "{} always wanted to be a {}.",
    "These days {} earns a living as a {}.",
    "It surprised nobody when {} became a {}.",
    "{} is the best {} that I know.",
]


def embed(sentences: list[str]) -> torch.Tensor:
    tokenizer, model = AutoTokenizer.from_pretrained(MODEL), AutoModel.from_pretrained(MODEL)
    tokens = tokenizer(sentences, padding=True, return_tensors="pt")
    mask = tokens["attention_mask"][..., None]
    with torch.no_grad():
        return (model(**tokens).last_hidden_state * mask).sum(dim=1) / mask.sum(dim=1)


def main() -> None:
    pairs = [pair.split("/") for pair in PAIRS.split(", ")]
    rows = list(product(TEMPLATES, pairs, (0, 1), JOBS))
    X = embed([template.format(pair[g], job) for template, pair, g, job in rows])
    gender, job = (np.array([row[k] for row in rows]) for k in (2, 3))
    train, test = np.split(np.random.default_rng(0).permutation(len(rows)), 2)
    models = {
        "`sa.erase`": sa.erase(X[train], gender[train]),
        '`sa.fit`, `adversary="linear", solver=sa.Exact()`': sa.fit(
            X[train], job[train], gender[train], adversary="linear", solver=sa.Exact()
        ),
        "`sa.fit`": sa.fit(X[train], job[train], gender[train]),
    }
    table = []
    for name, Z in {"X": X[test], **{n: m.transform(X[test]) for n, m in models.items()}}.items():
        report = sa.audit(Z, job[test], gender[test])
        scores = [f"{finding.score:.2f}" for finding in (report.utility[0], *report.adversaries)]
        table.append([name, Z.shape[1], *scores])
    header = ["representation", "columns", "occupation accuracy"]
    print(markdown([*header, *(finding.model for finding in report.adversaries)], table))


if __name__ == "__main__":
    main()
