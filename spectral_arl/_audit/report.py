"""The result of an audit."""

from dataclasses import asdict, dataclass
from typing import Any

from .._core.errors import escaped
from .._files.atomic import File, atomic_write
from . import page, text
from .facts import ModelFacts
from .results import Results
from .sizes import largest
from .verdict import verdict


@dataclass(frozen=True, repr=False)
class Audit(Results):
    """What `audit` found. Printing it gives its tables and the verdict, and a notebook its page.

    Attributes
    ----------
    adversaries, utility : tuple of Finding
        Each model's recovery of each attribute of S, and of Y. Other readings of an attribute are
        named "<name> (quartile)", "<name> (number)", "<name> (classes)" and "<name> (fine)", and a
        combination of attributes "<name> & <name>".
    gaps : tuple of Gaps
        The parity and equalized-odds gaps. There are none for decisions that are constant.
    train_rows, test_rows : int
        The numbers of rows that the models were trained on, and scored on.
    by_group : tuple of GroupTable
        The selection and error rates of each group, with their gaps and ratios.
    distributions : tuple of Distribution
        Percentiles of the first two columns of Z that are not 0/1, in each group.
    recognition : tuple of Finding
        If rows repeat, what looking up a row's copies recovers. It does not count in `leaks`.
    seen_rows : int
        The test rows that `adversaries` leaves out, as copies of rows that were used elsewhere.
    test_groups : int or None
        How many of `groups` the test rows come from.
    seed : int
        The seed that the audit was run with.
    notes : tuple of str
        What a reader needs to know to interpret the figures.
    on_training_rows : bool
        Whether the command line found rows that the audited model was fitted on.
    bands : tuple of Bands
        If Z takes at most 100 values, each group's rows and mean outcome in each of them.
    robustness : tuple of Robustness
        For classes in Y and in S, the robustness index, and how well S is found within each class.
    by_value : tuple of ValueTable
        For a number in S, the selection rate in each of many narrow bins, with the range of those
        rates and their largest step between neighbours.
    """

    @property
    def leaks(self) -> bool:
        """Whether any adversary beat chance. False is evidence, not proof, that S is hidden."""
        return any(finding.significant for finding in self.adversaries)

    @property
    def leak_size(self) -> str | None:
        """The size of the largest leak: "slight", "moderate" or "large". None if there is none."""
        return largest(finding.size for finding in self.adversaries)

    @property
    def verdict(self) -> str:
        """The conclusion in one line: whether S leaks, and how much."""
        return verdict(self)

    def to_dict(self) -> dict[str, Any]:
        """The whole report as plain values.

        Returns
        -------
        dict
            With `verdict`, `leaks`, `leak_size` and the attributes, in a form that `json.dumps`
            accepts. What could not be measured is None, and never NaN.
        """
        tables = {k: list(v) if isinstance(v, tuple) else v for k, v in asdict(self).items()}
        return {"verdict": self.verdict, "leaks": self.leaks, **tables, "leak_size": self.leak_size}

    def save(self, path: File, *, model: Any = None) -> None:
        """Write the report as one HTML page, which needs no script and no other file.

        Parameters
        ----------
        path : str or path
            The file to write.
        model : optional
            What made Z: an encoder, an eraser or a scikit-learn estimator. The page shows its
            features, fingerprint and settings, any certificate, and what protection cost.

        Returns
        -------
        None
        """
        content = page.document(self, ModelFacts.of(model)).encode("utf-8", "backslashreplace")
        with atomic_write(path) as stream:
            stream.write(content)

    def _repr_html_(self) -> str:
        return page.article(self, ModelFacts())

    def __repr__(self) -> str:
        return "\n".join(map(escaped, text.printed(self)))
