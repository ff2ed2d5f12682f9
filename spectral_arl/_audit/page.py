"""An audit as one HTML page. The templates hold all the markup, and escape every value."""

import math
from functools import cache
from typing import TYPE_CHECKING

from .._encoders.certified.certificate import rounded_up, weakest_pair_sentence
from . import detail, sizes, text
from .facts import ModelFacts
from .rates import FEWEST_IN_GROUP, FOUR_FIFTHS
from .results import Results
from .summary import summary

if TYPE_CHECKING:
    from jinja2 import Environment


def document(results: Results, model: ModelFacts) -> str:
    """The page as a whole file."""
    return _rendered("document.html", results, model)


def article(results: Results, model: ModelFacts) -> str:
    """The page as an element that a notebook can show."""
    return _rendered("article.html", results, model)


def _rendered(name: str, results: Results, model: ModelFacts) -> str:
    """The template `name`, filled in with the audit's `results` and the facts of its `model`."""
    template = _environment().get_template(name)
    return template.render(results=results, model=model, **summary(results, model))


@cache
def _environment() -> "Environment":
    """The Jinja environment, with the modules, constants and filters that the templates use."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        detail=detail,
        sizes=sizes,
        text=text,
        fewest_in_group=FEWEST_IN_GROUP,
        four_fifths=FOUR_FIFTHS,
        weakest_pair_sentence=weakest_pair_sentence,
    )
    environment.filters.update(
        percent="{:.1%}".format,
        thousands="{:,}".format,
        rounded_up=rounded_up,
        rounded_down=_rounded_down,
    )
    return environment


def _rounded_down(ratio: float) -> str:
    """A ratio to three places, so that one under four fifths never reads as 0.800."""
    return f"{math.floor(1000 * ratio + 1e-6) / 1000:.3f}"
