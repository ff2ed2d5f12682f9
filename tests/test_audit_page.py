"""The audit as a page, as text and as JSON."""

import json
from dataclasses import replace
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
