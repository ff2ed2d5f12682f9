"""Public data sets, found through SPECTRAL_ARL_DATA, and generated stand-ins for them."""

import gzip

import numpy as np

from .folders import FASHION_FILES, FOLDER

_STAND_IN = "generated rows in place of "


def available(name: str) -> bool:
    if name == "fashion":
        return all(path.exists() for path in FASHION_FILES)
    return (FOLDER / f"{name}.npz").exists()


def origin(source: str) -> str:
    """Name, for a report, the rows that a job gets when it asks for this `source`."""
    public = {
        "adult": "Adult",
        "raw adult": "Adult as text",
        "fashion": "Fashion-MNIST",
        "reviews": "product reviews",
    }
    if source not in public:
        return "generated"
    if available(source.removeprefix("raw ")):
        return public[source]
    return f"{_STAND_IN}{public[source]}, which is absent"


def is_stand_in(origin: str) -> bool:
    return origin.startswith(_STAND_IN)


def load(name: str) -> dict[str, np.ndarray]:
    if not available(name):
        raise SystemExit(f"{name}.npz is not in {FOLDER}. Set SPECTRAL_ARL_DATA to its folder.")
    with np.load(FOLDER / f"{name}.npz") as archive:
        return dict(archive)


def splits(name: str) -> tuple[tuple[np.ndarray, ...], tuple[np.ndarray, ...]]:
    """(X, y, s) for training, and for testing."""
    data = load(name)
    train, test = (tuple(data[f"{v}_{part}"] for v in "Xys") for part in ("train", "test"))
    return train, test


def embeddings(name: str) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
    """(X, y, s) of a set whose rows are shuffled, and stored in 8 bits. y may be None."""
    data = load(name)
    return (data["X"] * data["scale"]).astype(float), data.get("y"), data["s"]


def raw_adult() -> list:
    """The published training and test tables, as data frames whose text is categories."""
    import pandas as pd

    names = "age workclass fnlwgt education years marital occupation relationship race sex gain"
    names += " loss hours country income"
    options = {"names": names.split(), "skipinitialspace": True, "na_values": "?", "comment": "|"}
    parts = [pd.read_csv(FOLDER / f"adult-{part}.csv", **options) for part in ("train", "test")]
    table = pd.concat(parts, ignore_index=True).assign(income=lambda t: t.income.str[0] == ">")
    table = table.astype({name: "category" for name in table if table[name].dtype.kind == "O"})
    return [table[: len(parts[0])], table[len(parts[0]) :]]


CENSUS_CODES = ["COW", "MAR", "OCCP", "POBP", "RELP"]


def census() -> list:
    """The census income rows as they are stored: all for training, and 100,000 to test on."""
    import pandas as pd

    train, test = (pd.read_parquet(FOLDER / f"acs-income-{p}.parquet") for p in ("train", "test"))
    return [train, test[:100_000]]


def fashion() -> tuple[tuple[np.ndarray, ...], tuple[np.ndarray, ...]]:
    """Fashion-MNIST's (X, y, s) for training and testing, in float32. S is whether it is bright."""

    def part(*paths) -> tuple[np.ndarray, ...]:
        images, labels = (np.frombuffer(gzip.decompress(p.read_bytes()), "uint8") for p in paths)
        X = images[16:].reshape(-1, 784).astype("float32") / 255
        return X, labels[8:].copy(), X.mean(axis=1) > 0.28

    return part(*FASHION_FILES[:2]), part(*FASHION_FILES[2:])


def images_like(rows: int) -> list[tuple[np.ndarray, ...]]:
    """Fashion-MNIST's shape and scale, to train and to test: ten classes on a curved sheet."""
    rng = np.random.default_rng(0)
    latent = rng.standard_normal((rows + 2000, 12), "float32")
    X = 0.4 * np.sin(latent @ rng.standard_normal((12, 784), "float32") / 4)
    y = (np.sin(latent) @ rng.standard_normal((12, 10))).argmax(axis=1)
    return [(X[at], y[at], latent[at, 0] > 0) for at in (slice(rows), slice(rows, None))]


def census_like(rows: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Adult's shape: 123 indicators of 14 skewed categories, with two related binary labels."""
    rng = np.random.default_rng(seed)
    sizes = [5, 8, 5, 16, 5, 7, 14, 6, 5, 2, 2, 2, 5, 41]
    X = np.hstack([np.eye(k)[np.minimum(rng.geometric(0.45, rows), k) - 1] for k in sizes])
    return (X, *labels_for(X, rng))


def gaussian(rows: int, columns: int, dtype: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, columns), dtype=dtype)
    return (X, *labels_for(X, rng))


def labels_for(X: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    directions = np.random.default_rng(1).standard_normal((X.shape[1], 2)).astype(X.dtype)
    scores = X @ directions
    a, b = ((scores - scores.mean(axis=0)) / scores.std(axis=0)).T
    noise = rng.standard_normal((2, X.shape[0]))
    return a + 0.5 * b + 0.3 * a * b + noise[0] > 0.5, b + 0.5 * noise[1] > 0


def documents(rows: int, words: int, length: int) -> tuple:
    """Sparse counts of `length` words a row, drawn by Zipf's law, with two related labels."""
    from scipy.sparse import csr_array

    rng, frequency = np.random.default_rng(0), 1 / np.arange(10, words + 10)
    drawn = rng.choice(words, rows * length, p=frequency / frequency.sum())
    X = csr_array((np.ones(len(drawn)), (np.repeat(np.arange(rows), length), drawn)), (rows, words))
    return (X, *labels_for(X, rng))
