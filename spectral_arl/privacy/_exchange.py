"""Round keys and messages: how they are made, masked, checked and added up.

Each site publishes a round key. From those, each pair of sites derives a mask that one adds to its
sums and the other subtracts. So one message alone looks random, and the masks cancel in the total.
"""

import base64
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

import numpy as np

from spectral_arl_backends import Host

from .._core.errors import InvalidValueError
from .._data.values import listing
from .._files.archive import Node, Tree
from .._files.atomic import File
from . import _crypto, _documents
from ._errors import naming
from ._identity import Signer
from ._manifest import TAIL, Manifest, as_manifest
from ._release import Release
from ._sums import CONSTANT, RADIUS

T = TypeVar("T")
Keys = dict[str, bytes]  # each site's public round key, by the site's name


class MaskedSums(NamedTuple):
    """The content of a site's message: its noisy, masked sums, as 64-bit `words`.

    `keys` is the digest of the round keys that the masks came from.
    """

    keys: str
    words: Host


def write_round_key(signer: Signer, manifest: Manifest, public: bytes) -> bytes:
    """The bytes of the signed file that publishes a site's `public` key for this round."""
    return signer.signed("round key", _binding(manifest) | {"key": public.hex()})


def read_round_keys(manifest: Manifest, files: Iterable[File]) -> Keys:
    """Read and authenticate one round key from every site of the manifest."""
    files = _documents.paths(files, "keys")
    return _collect(manifest, files, "round key", lambda n: _documents.raw_key(n, "key"), 0)


def write_message(signer: Signer, manifest: Manifest, message: MaskedSums) -> bytes:
    """The bytes of the signed file that carries a site's masked sums."""
    payload = base64.b64encode(message.words.astype("<u8").tobytes()).decode()
    return signer.signed("message", _binding(manifest) | {"keys": message.keys, "payload": payload})


def read_messages(manifest: Manifest, files: Iterable[File]) -> dict[str, MaskedSums]:
    """Read and authenticate one message from every site of the manifest."""
    size = manifest.schema.width + 1
    length = 8 * (size * (size + 1) // 2)  # the bytes of an upper triangle of 64-bit words

    def parse(node: Node) -> MaskedSums:
        payload = base64.b64decode(node.get("payload", str), validate=True)
        if len(payload) != length:
            raise InvalidValueError(f"Its payload has {len(payload):,} bytes, not {length:,}.")
        return MaskedSums(node.get("keys", str), np.frombuffer(payload, "<u8"))

    files = _documents.paths(files, "messages")
    base64_length = 4 * -(-length // 3)
    return _collect(manifest, files, "message", parse, base64_length)


def keys_digest(keys: Keys) -> str:
    """A hash of all the round keys, by which parties check that they used the same ones."""
    return _documents.digest({name: key.hex() for name, key in keys.items()})


def masked(values: Host, name: str, secret: bytes, manifest: Manifest, keys: Keys) -> MaskedSums:
    """Mask the sums, `values`, of the site `name`, whose secret round key is `secret`.

    The masks that it shares with later sites of the manifest are added, and those that it shares
    with earlier ones are subtracted, modulo 2^64.
    """
    words = values.astype("uint64")
    digest = keys_digest(keys)
    for other in manifest.sites:
        if other != name:
            pair = sorted((name, other), key=manifest.sites.index)
            context = _documents.canonical([_documents.FORMAT, manifest._digest, digest, *pair])
            with naming(f"The round key of site {other!r} is unusable", ValueError):
                mask = _crypto.pair_mask(secret, keys[other], context, len(words))
            words = words + mask if pair[0] == name else words - mask
    return MaskedSums(digest, words)


def _binding(manifest: Manifest) -> Tree:
    """The entries that tie a signed file to one round and one manifest, against replays."""
    return {"round": manifest.round_id, "manifest": manifest._digest}


def _collect(
    manifest: Manifest, files: list[File], kind: str, parse: Callable[[Node], T], payload: int
) -> dict[str, T]:
    """Read one file of `kind` from each site, signed for this very manifest, with `parse`.

    `payload` is how many bytes such a file may have beyond those of any document.
    """

    def checked(node: Node, tree: Tree) -> tuple[str, T]:
        _authenticate(manifest, node, tree)
        return node.get("site", str), parse(node)

    found: dict[str, T] = {}
    for path in files:
        site, value = _documents.read(path, kind, checked, _documents.SMALL + payload)
        if site in found:
            raise InvalidValueError(
                f"{path} is a duplicate {kind} from site {site!r}. Give one a site."
            )
        found[site] = value
    if missing := [site for site in manifest.sites if site not in found]:
        raise InvalidValueError(
            f"The {kind} of site {listing(missing, len(missing))} is missing. A round needs every"
            " site: ask for the file again, or start a new round without that site."
        )
    return found


def _authenticate(manifest: Manifest, node: Node, tree: Tree) -> None:
    """Refuse a document unless a site of the manifest signed it, for this round and manifest."""
    public = {identity.name: identity.key for identity in manifest._roster}
    if (site := node.get("site", str)) not in public:
        raise InvalidValueError("That site is not in the manifest. Leave the file out.")
    content = _documents.canonical({key: v for key, v in tree.items() if key != "signature"})
    if not _crypto.is_signed(public[site], bytes.fromhex(node.get("signature", str)), content):
        raise InvalidValueError(
            "Its signature is wrong, so it was altered, or made by someone else. Ask for it again."
        )
    if (round_id := node.get("round", str)) != manifest.round_id:
        raise InvalidValueError(
            f"It is a replay from round {round_id!r}, and this is round {manifest.round_id!r}."
            " Ask for this round's file."
        )
    if node.get("manifest", str) != manifest._digest:
        raise InvalidValueError(
            "It was made for a different manifest with the same round id. Start a new round."
        )


def aggregate(manifest: Manifest | File, messages: Iterable[File]) -> Release:
    """Add up one message from each site, so that the masks cancel, and release the result.

    The aggregator keeps no secret and no state, so anyone who has the files may run this.

    Parameters
    ----------
    manifest : Manifest or path
        The terms of the round.
    messages : list of paths
        The files that `Site.contribute` wrote, in any order.

    Returns
    -------
    Release
        The noisy mean, of shape (D,), and covariance, of shape (D, D), of all sites' records.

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


def _check_same_keys(received: dict[str, MaskedSums]) -> None:
    """Refuse messages that were masked with different sets of round keys."""
    groups = defaultdict(list)
    for site, message in received.items():
        groups[message.keys].append(site)
    if len(groups) > 1:
        sides = " against ".join(listing(sites, len(sites)) for sites in groups.values())
        raise InvalidValueError(
            f"The sites used different round keys ({sides}), so their masks do not cancel. Some"
            " site published two. Start a new round."
        )


def _check_plausible(total: Host, manifest: Manifest) -> None:
    """Refuse a `total` that is far beyond what rows and noise can give.

    A mask that fails to cancel leaves uniform 64-bit words, which are almost surely that large.
    """
    slack = TAIL * manifest._terms.noise
    rows = min((total[0] + slack) / CONSTANT**2, manifest._most_rows * len(manifest.sites))
    if np.abs(total).max() > rows * RADIUS**2 + slack:
        raise InvalidValueError(
            "The messages add up to numbers that no rows can give, so one of the sites"
            f" {listing(manifest.sites, 20)} did not follow the protocol. The masks hide which."
        )
