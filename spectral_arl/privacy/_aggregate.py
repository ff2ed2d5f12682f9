"""The aggregator's one step."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from spectral_arl_backends import Host

from .._input.columns import listing
from ._documents import File
from ._exchange import Message, read_messages
from ._manifest import TAIL, Manifest, as_manifest
from ._release import Release
from ._sums import CONSTANT, RADIUS


def aggregate(manifest: Manifest | File, messages: Iterable[File]) -> Release:
    """The sum of one message from each site, in which the masks cancel.

    The aggregator keeps no secret and no state, so anyone who has the files may run this.

    Parameters
    ----------
    manifest : Manifest or path
    messages : list of paths
        The files that `Site.contribute` wrote, in any order.

    Raises
    ------
    ValueError
        If a message is missing, repeated, altered, damaged or from another round. It names the
        site, and nothing is released.
    """
    manifest = as_manifest(manifest)
    received = read_messages(manifest, messages)
    _check_same_keys(received)
    words = np.sum([message.words for message in received.values()], axis=0, dtype="uint64")
    total = words.view("int64").astype("float64")
    _check_plausible(total, manifest)
    return Release(total, manifest._terms, "numpy", manifest.round_id)


def _check_same_keys(received: dict[str, Message]) -> None:
    groups = defaultdict(list)
    for site, message in received.items():
        groups[message.keys].append(site)
    if len(groups) > 1:
        sides = " against ".join(listing(sites, len(sites)) for sites in groups.values())
        raise ValueError(
            f"The sites used different round keys ({sides}), so their masks do not cancel. Some"
            " site published two. Start a new round."
        )


def _check_plausible(total: Host, manifest: Manifest) -> None:
    """A mask that fails to cancel leaves uniform words, far beyond what rows and noise can give."""
    slack = TAIL * manifest._terms.noise
    rows = min((total[0] + slack) / CONSTANT**2, manifest._most_rows * len(manifest.sites))
    if np.abs(total).max() > rows * RADIUS**2 + slack:
        raise ValueError(
            "The messages add up to numbers that no rows can give, so one of the sites"
            f" {listing(manifest.sites, 20)} did not follow the protocol. The masks hide which."
        )
