"""Every call into the `cryptography` package. Keys are passed as their 32 raw bytes."""

from types import ModuleType

import numpy as np

from spectral_arl_backends import Host

from ._errors import needing


def _curves() -> tuple[ModuleType, ModuleType]:
    """Import the modules for Ed25519 signatures and X25519 key exchange, in that order."""
    with needing("cryptography"):
        from cryptography.hazmat.primitives.asymmetric import ed25519, x25519
    return ed25519, x25519


def new_signing_key() -> bytes:
    """Generate a secret Ed25519 key."""
    return bytes(_curves()[0].Ed25519PrivateKey.generate().private_bytes_raw())


def verifying_key(secret: bytes) -> bytes:
    """The public key that belongs to a `secret` Ed25519 key."""
    key = _curves()[0].Ed25519PrivateKey.from_private_bytes(secret)
    return bytes(key.public_key().public_bytes_raw())


def sign(secret: bytes, content: bytes) -> bytes:
    return bytes(_curves()[0].Ed25519PrivateKey.from_private_bytes(secret).sign(content))


def is_signed(public: bytes, signature: bytes, content: bytes) -> bool:
    """Whether `signature` was made over `content` by the owner of the `public` key."""
    key = _curves()[0].Ed25519PublicKey.from_public_bytes(public)
    from cryptography.exceptions import InvalidSignature

    try:
        key.verify(signature, content)
    except InvalidSignature:
        return False
    return True


def new_round_key() -> tuple[bytes, bytes]:
    """Generate an X25519 key for one round, and return its secret half and its public half."""
    key = _curves()[1].X25519PrivateKey.generate()
    return key.private_bytes_raw(), key.public_key().public_bytes_raw()


def pair_mask(secret: bytes, other: bytes, context: bytes, count: int) -> Host:
    """`count` pseudo-random 64-bit words that only the holders of two round keys can compute.

    `secret` is this site's secret key, and `other` the other site's public key. Both sites get the
    same words if they pass the same `context`.
    """
    x25519 = _curves()[1]
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
    from cryptography.hazmat.primitives.hashes import SHA256
    from cryptography.hazmat.primitives.kdf.hkdf import HKDF

    mine = x25519.X25519PrivateKey.from_private_bytes(secret)
    shared = mine.exchange(x25519.X25519PublicKey.from_public_bytes(other))
    key = HKDF(SHA256(), length=32, salt=None, info=context).derive(shared)
    # The key makes one stream and no other, so a fixed nonce is safe.
    stream = Cipher(algorithms.ChaCha20(key, bytes(16)), mode=None).encryptor()
    return np.frombuffer(stream.update(bytes(8 * count)), dtype="<u8")
