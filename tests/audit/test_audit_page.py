"""The audit as a page, as text and as JSON."""

import hashlib
import json
from dataclasses import replace
from datetime import date
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import spectral_arl as sa

MARKUP = "<b x='\">&amp;é"


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.words = set(), set(), []
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes |= dict(attrs).keys()

    def handle_data(self, data):
        self.words.append(data)


class Certified:
    certificate = f"bound {MARKUP}"

    def __repr__(self):
        return f"Model({MARKUP})"


@pytest.fixture(scope="module")
def report():
    rng = np.random.default_rng(0)
    s = rng.random(300) < 0.5
    Z = pd.DataFrame({f"z{MARKUP}": rng.normal(size=300) + 2 * s, "city": ["x", "y", "z"] * 100})
    y = {f"y{MARKUP}": np.where(rng.random(300) < 0.5, MARKUP, "0")}
    found = sa.audit(Z, y, {f"s{MARKUP}": np.where(s, MARKUP, "m")}, decisions=Z.iloc[:, 0] > 1)
    return replace(found, notes=(*found.notes, f"note {MARKUP}"))


def test_the_page_holds_the_report_and_users_text_stays_text(report, tmp_path):
    report.save(tmp_path / "audit.html", model=Certified())
    page = Page((tmp_path / "audit.html").read_text(encoding="utf-8"))
    rate = report.by_group[0].groups[0].selection_rate
    for words in (
        report.verdict,
        f"{rate.value:.3f} ({rate.low:.3f} to {rate.high:.3f})",
        *(MARKUP, f"note {MARKUP}", f"bound {MARKUP}", f"Model({MARKUP})"),
        *(f"z{MARKUP} by s{MARKUP}", "Selection rate", "Certificate", "Limits of this evidence"),
    ):
        assert words in page.words
    assert "svg" in page.tags
    assert not page.tags & {"b", "script", "link", "img"}
    assert not page.attributes & {"src", "href"}


def test_a_notebook_gets_the_same_page_without_a_model(report, tmp_path):
    report.save(tmp_path / "audit.html")
    assert report._repr_html_() in (tmp_path / "audit.html").read_text(encoding="utf-8")
    assert "Certificate" not in report._repr_html_()
    with pytest.raises(ValueError, match="name a file in a folder that exists"):
        report.save(tmp_path)


def test_notes_are_printed_and_the_released_keys_stay(report):
    assert f"Note: note {MARKUP}" in str(report).splitlines()
    plain = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert plain["notes"][-1] == f"note {MARKUP}"
    for found, keys in [
        (plain, "verdict leaks adversaries utility gaps train_rows test_rows"),
        (plain["gaps"][0], "target attribute parity equalized_odds"),
        (plain["utility"][0], "attribute model metric score low high chance significant accuracy"),
    ]:
        assert list(found)[: len(keys.split())] == keys.split()


def test_the_summary_has_the_certificate_its_cost_and_the_worst_gap_and_the_rest_is_folded(
    tmp_path,
):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(6000, 2)), columns=["income", MARKUP])
    sex = np.where(X.income + rng.normal(size=6000) > 0, "m", "f")
    y = X.sum(axis=1).to_numpy() + rng.normal(size=6000) > 0
    model = sa.fit(
        X[:5000], y[:5000], sex[:5000], kernel="linear", adversary=sa.Certified(levels=4)
    )
    model.save(tmp_path / "m.npz")
    X, y, sex = X[5000:], y[5000:], sex[5000:]
    Z, decided = model.transform(X)[:, 0], model.predict(X)
    found = sa.audit(Z, {"repaid": y}, {"sex": sex}, decisions=decided)
    found.save(tmp_path / "a.html", model=sa.load(tmp_path / "m.npz"))
    top, _, rest = (tmp_path / "a.html").read_text(encoding="utf-8").partition("<details>")
    kept, free = model._accuracy
    gap = abs(decided[sex == "m"].mean() - decided[sex == "f"].mean())
    digest = hashlib.sha256((tmp_path / "m.npz").read_bytes()).hexdigest()
    for words in (
        found.verdict,
        f"At most {np.ceil(1000 * model.certificate.advantage) / 1000:.3f}",
        f"Accuracy: {kept:.1%}, against {free:.1%} unprotected.",
        f"{100 * gap:.1f} points",
        f"{date.today()} · 1,000 rows · model {digest[:12]}",
    ):
        assert words in Page(top).words
    assert free - kept > 0.03 and "<svg" not in top
    assert f"Its 2 features: income, {MARKUP}." in Page(rest).words
    for bands in found.bands:
        own = pd.Series(y[sex == bands.group]).groupby(Z[sex == bands.group])
        assert (bands.rows, bands.outcomes) == (tuple(own.size()), tuple(own.mean()))
        assert (
            f"{bands.rows[2] / sum(bands.rows):.1%} · {bands.outcomes[2]:.3f}" in Page(rest).words
        )
    assert [bands.group for bands in found.bands] == ["f", "m"]


def decided(*groups):
    """The decisions and the group of each row, from each group's rows and approvals."""
    names = np.repeat(list("abcdefgh")[: len(groups)], [rows for rows, _ in groups])
    return np.concatenate([np.arange(rows) < approved for rows, approved in groups]), names


def test_a_ratio_is_flagged_if_it_is_below_four_fifths_and_below_one_beyond_chance():
    approved, group = decided((800, 400), (800, 320), (800, 316), (5, 0), (30, 10), (69, 48))
    report = sa.audit(approved, None, {"g": group})
    words = [word for word in Page(report._repr_html_()).words if word.strip()]
    ratios = [words[words.index(name) + 3] for name in "abcdef"]
    assert ratios == ["reference", "0.800", "0.790 ▼", "too few rows", "0.666 ?", "1.391"]
    found = report.to_dict()["by_group"][0]["groups"][2]["ratio"]
    assert (found["reference"], found["flagged"]) == ("a", True)
    assert f"{found['low']:.2f} to {found['high']:.2f}" in words


def test_every_flagged_group_is_listed_however_many_there_are():
    town = np.repeat([f"town {k}" for k in range(16)], 100)
    approved = np.arange(1600) % 100 < np.where(town == "town 0", 90, 20)
    top = sa.audit(approved, None, town)._repr_html_().partition("<details>")[0]
    assert top.count("0.222 ▼") == 15


def test_the_banner_has_the_size_of_the_leak(report):
    assert '<div class="verdict large">' in report._repr_html_()
    slight = tuple(replace(f, size=f.size and "slight") for f in report.adversaries)
    assert '<div class="verdict slight">' in replace(report, adversaries=slight)._repr_html_()


@pytest.mark.filterwarnings("ignore:The certificate is too weak")
def test_the_page_leads_with_the_bound_of_the_large_groups(report, tmp_path):
    group = np.repeat(["a", "b", MARKUP], [1000, 1000, 6])
    model = Certified()
    model.certificate = sa.certify(np.arange(2006) % 2, {"g": group})
    report.save(tmp_path / "a.html", model=model)
    top = Page((tmp_path / "a.html").read_text(encoding="utf-8").partition("<details>")[0])
    assert "At most 0.055" in top.words
    assert f"Not covered: g = {MARKUP} (6 rows)." in "".join(top.words)
    assert "b" not in top.tags


@pytest.mark.parametrize("form", [dict, sa.Crossed])
def test_each_value_of_a_combination_stands_beside_its_attribute(form):
    a, b = np.random.default_rng(0).integers(2, size=(2, 400))
    report = sa.audit(a ^ b, None, form({"a": a + 1.0, "b": np.array(["x & y", "z"])[b]}))
    assert report.by_group[-1].groups[0].group == "1 & 'x & y'"
    for shown in (str(report), "".join(Page(report._repr_html_()).words)):
        assert "a = 1, b = x & y" in shown
        assert "1 & " not in shown and "2 & " not in shown
    assert " for a = " in report.verdict
