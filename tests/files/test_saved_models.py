"""Saved models."""

import io
import json
import os
import pickle
import signal
import subprocess
import sys
import tracemalloc
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import SOLVERS, close, every_solver, make, rows_for

import spectral_arl as sa

X, y, s = make()
FIXTURES = sorted((Path(__file__).parents[1] / "fixtures" / "models").glob("*.npz"))


@every_solver
def test_save_then_load_changes_nothing(settings, tmp_path):
    rows = rows_for(settings, X)
    Y = np.array(["é", "b", "c"])[y]
    encoder = sa.fit(rows, Y, {"sex": s}, lam=0.4, **settings)
    encoder.save(tmp_path / "model")
    for copy in (sa.load(tmp_path / "model"), pickle.loads(pickle.dumps(encoder))):
        close(copy.transform(rows), encoder.transform(rows), 0)
        assert copy.predict(rows).tolist() == encoder.predict(rows).tolist()
        assert copy.evaluate(rows, Y, s) == encoder.evaluate(rows, Y, s)
        assert (repr(copy), copy.train, copy.ridge) == (repr(encoder), encoder.train, encoder.ridge)
        assert not copy.eigenvalues.flags.writeable
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_a_kernel_function_must_be_given_again(tmp_path):
    def kernel(A, B):
        return (A @ B.T + 1) ** 2

    encoder, path = sa.fit(X, y, s, kernel=kernel, ridge=0.1), tmp_path / "model.npz"
    encoder.save(path)
    close(sa.load(path, kernel=kernel).transform(X), encoder.transform(X), 0)
    with pytest.raises(ValueError, match=r"sa.load\(path, kernel=function\)"):
        sa.load(path)
    with pytest.raises(ValueError, match="not the function that this model was fitted with"):
        sa.load(path, kernel=lambda A, B: (A @ B.T + 2) ** 2)


def test_rows_of_no_weight_are_not_stored(tmp_path):
    for name in ("cholesky", "nystrom"):
        sa.fit(X, y, s, sample_weight=np.arange(150) >= 100, **SOLVERS[name]).save(tmp_path / "m")
        content = (tmp_path / "m").read_bytes()
        assert not any(row.tobytes() in content for row in X[:100])
        assert any(row.tobytes() in content for row in X[100:])


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    encoder, path = sa.fit(X, y, s, **SOLVERS["linear"]), tmp_path / "model.npz"
    path.write_bytes(b"old")

    def full(stream, **_):
        stream.write(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(np, "savez", full)
    with pytest.raises(OSError, match="No space"):
        encoder.save(path)
    assert [(p.name, p.read_bytes()) for p in tmp_path.iterdir()] == [("model.npz", b"old")]
    with pytest.raises(FileNotFoundError, match=r"nowhere.model\.npz"):
        encoder.save(tmp_path / "nowhere" / "model.npz")


def rewritten(content, change):
    with np.load(io.BytesIO(content)) as archive:
        arrays = dict(archive)
    header = json.loads(arrays["header"].tobytes())
    change(header, arrays)
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    np.savez(stream := io.BytesIO(), **arrays)
    return stream.getvalue()


def test_foreign_truncated_and_newer_files(tmp_path):
    path, content = tmp_path / "model.npz", FIXTURES[0].read_bytes()
    np.savez(other := io.BytesIO(), weights=X)
    for damaged, message in [
        (b"", "truncated"),
        (content[:-30], "truncated or damaged"),
        (b"age,sex\n", "not a file of spectral_arl"),
        (pickle.dumps({}), "not a file of spectral_arl"),
        (other.getvalue(), "not a file of spectral_arl"),
        (
            rewritten(content, lambda h, _: h.update(version=6)),
            "version 6, which is newer.*Upgrade",
        ),
        (rewritten(content, lambda h, _: h.update(kind="oracle")), "holds a 'oracle'"),
        (rewritten(content, lambda _, a: a.update(array0=np.array([{}]))), "damaged"),
    ]:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=message):
            sa.load(path)


def fixture_rows(model):
    """The fixtures' rows. Their dates do not show which comes first, so the file must say."""
    import pandas as pd

    frame = pd.DataFrame(X[:6], columns=list("abcde")).assign(city=["Lyon", "Zürich"] * 3)
    frame = frame.assign(
        debt=[np.nan, 40, 900, np.nan, 7, 150],
        job=["office", None, "trade", "trade", None, "office"],
        joined=["01/02/2020", "11/03/2021", None, "05/05/2020", "12/10/2020", "07/01/2021"],
    )
    names = getattr(model, "feature_names", ())
    return frame if "city=Lyon" in names else X[:6, : len(names) or None]


def outputs(model):
    """What a model of any kind makes of the fixtures' rows."""
    if isinstance(model, sa.CCA):
        return np.hstack(model.transform(X[:6], X[:6, :2] ** 2))
    return model.transform(fixture_rows(model))


NEW_DEFAULTS = [("method", "auto"), ("by_group", []), ("shares", []), ("fit_shares", [])]
NEW_DEFAULTS += [("means", False), ("discrete", False)]


def without_new_defaults(found):
    """Fields of a solver or a certificate that were not there when the file was recorded."""
    if isinstance(found, list):
        return list(map(without_new_defaults, found))
    return {k: v for k, v in found.items() if (k, v) not in NEW_DEFAULTS and k != "caveat"}


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.stem)
def test_files_of_every_released_format_load_whole(path):
    """These files are never regenerated. A new format adds new ones."""
    expected = json.loads(path.with_suffix(".json").read_text(encoding="utf-8"))
    model = sa.load(path)
    close(outputs(model), np.array(expected.pop("outputs")), 1e-10)
    if "probabilities" in expected:
        close(
            model.predict_proba(fixture_rows(model)), np.array(expected.pop("probabilities")), 1e-10
        )
    if "adapted" in expected:
        close(outputs(model.adapt(X + 1)), np.array(expected.pop("adapted")), 1e-8)
    if "held_out_correlations" in expected:
        assert model.held_out_correlations.tolist() == expected.pop("held_out_correlations")
    for name, value in expected.items():
        found = json.loads(json.dumps(getattr(model, name), default=asdict))
        if name == "certificate" and value and "combinations" not in value:
            del found["combinations"]  # which has a test of its own
        if name == "certificate" and value and "large_groups" not in value:
            assert found.pop("large_groups") is None
        assert found == value or without_new_defaults(found) == value


def test_an_older_certificate_of_a_frame_says_that_it_may_be_false():
    doubted = [path.stem for path in FIXTURES if "may be false" in repr(sa.load(path))]
    assert doubted == ["v3-encoder-certified-frame"]


def test_an_older_certificate_of_several_attributes_says_that_it_covers_no_combination(tmp_path):
    models = {path.stem: sa.load(path) for path in FIXTURES if "certified" in path.stem}
    assert models["v3-encoder-certified-frame"].certificate.combinations is None
    assert models["v4-encoder-certified-frame"].certificate.combinations is None
    several = models["v2-encoder-certified"]
    assert several.certificate.combinations.advantage is None
    assert "are not covered: an older release" in " ".join(repr(several).split())
    several.save(tmp_path / "model.npz")
    assert sa.load(tmp_path / "model.npz").certificate == several.certificate


def entries(tree):
    for key in list(tree) if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from entries(tree[key])


JUNK = st.sampled_from([None, -1, 0, 10**30, 1.5, "", "rbf", True, [], {}, {"array": "header"}])


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(
    data=st.data(),
    path=st.sampled_from(FIXTURES),
    how=st.sampled_from(["bytes", "header", "array"]),
)
def test_a_mutated_file_gives_our_error_or_a_working_model(tmp_path_factory, data, path, how):
    content = bytearray(path.read_bytes())

    def change(header, arrays):
        if how == "header":
            tree, key = data.draw(st.sampled_from(list(entries(header))))
            tree[key] = data.draw(JUNK)
        else:
            name = data.draw(st.sampled_from(sorted(arrays)))
            a = arrays[name]
            arrays[name] = data.draw(
                st.sampled_from([a[1:], a[None], a.astype(str), np.full(a.shape, np.nan)])
            )

    if how == "bytes":
        content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    target = tmp_path_factory.getbasetemp() / "mutated.npz"
    target.write_bytes(content if how == "bytes" else rewritten(content, change))
    try:
        model = sa.load(target)
    except ValueError as error:
        assert str(target) in str(error)
        return
    assert repr(model)
    original = sa.load(path)
    if how == "bytes":  # only the zip's own bookkeeping is outside its checksums
        close(outputs(model), outputs(original), 0)
    elif getattr(model, "feature_names", 0) != getattr(original, "feature_names", 0):
        return  # a renamed column or category is a working model of other rows
    found = outputs(model)
    assert found.shape == outputs(original).shape
    assert np.isfinite(found).all()
    model.save(target)
    close(outputs(sa.load(target)), found, 0)


def test_version_1_files_that_could_not_be_used_whole_still_open():
    import pandas as pd

    folder = FIXTURES[0].parents[1] / "special"
    expected = json.loads((folder / "outputs.json").read_text())
    pair = (lambda A, B: (A @ B.T + 1) ** 2), (lambda A, B: (A @ B.T + 2) ** 3)
    model = sa.load(folder / "v1-cca-two-functions.npz", kernel=pair)
    close(np.hstack(model.transform(X[:3], X[:3, :2] ** 2)), np.array(expected["cca"]), 1e-10)
    with pytest.warns(UserWarning, match="several features named 'emb10', 'emb11'.*Fit it again"):
        model = sa.load(folder / "v1-encoder-equal-names.npz")
    W = make(150, 24)[0][:3]
    rows = pd.DataFrame({"emb": list(W[:, :12]), "emb1": list(W[:, 12:])})
    close(model.transform(rows), np.array(expected["encoder"]), 1e-10)
    with pytest.warns(UserWarning, match="several features named 'emb1'"):
        model = sa.load(folder / "v1-encoder-vector-and-number.npz")
    rows = pd.DataFrame({"emb": list(X[:3, :4]), "emb1": X[:3, 4]})
    close(model.transform(rows), np.array(expected["vector and number"]), 1e-10)


def peak_of_load(path):
    tracemalloc.start()
    try:
        return sa.load(path), tracemalloc.get_traced_memory()[1]
    except ValueError as error:
        return str(error), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_large_foreign_file_is_refused_unread(tmp_path):
    zeros, path = np.zeros(2**27 + 1, "uint8"), tmp_path / "large.npz"
    for write in (
        lambda: path.write_bytes(bytes(2**25)),
        lambda: np.savez(path, X=zeros[: 2**25]),
        lambda: np.savez_compressed(path, header=zeros),
    ):
        write()
        message, peak = peak_of_load(path)
        assert "is not a file of spectral_arl" in message
        assert peak < 1e6


def test_a_compressed_member_is_inflated_only_if_it_is_used_and_small(tmp_path):
    with np.load(FIXTURES[0]) as archive:
        arrays, path = dict(archive), tmp_path / "model.npz"
    np.savez_compressed(path, **arrays, unused=np.zeros(2**23))
    model, peak = peak_of_load(path)
    close(outputs(model), outputs(sa.load(FIXTURES[0])), 0)
    assert peak < 2e6
    np.savez_compressed(path, **arrays | {"array0": np.zeros(2**23)})
    message, peak = peak_of_load(path)
    assert "The limit is 100 times the size of the file" in message
    assert peak < 2e6


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize(
    ("name", "unnamed"), [("SIGTERM", False), ("SIGHUP", False), ("SIGTERM", True)]
)
def test_a_process_that_is_ended_while_it_saves_leaves_no_draft(tmp_path, name, unnamed):
    script = (
        "import os, signal, sys, numpy as np, spectral_arl as sa\n"
        f"signal.signal(signal.{name}, signal.SIG_DFL)\n"
        f"{unnamed} or vars(os).pop('O_TMPFILE', 0)\n"
        f"np.savez = lambda f, **_: (f.write(b'rows'), signal.raise_signal(signal.{name}))\n"
        "sa.load(sys.argv[1]).save('model.npz')\n"
    )
    (tmp_path / "model.npz").write_bytes(b"old")
    done = subprocess.run([sys.executable, "-c", script, FIXTURES[0]], cwd=tmp_path)
    assert done.returncode == -getattr(signal, name)
    assert [(p.name, p.read_bytes()) for p in tmp_path.iterdir()] == [("model.npz", b"old")]
