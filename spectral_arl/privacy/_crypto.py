"""Every call into `cryptography`. Keys are their 32 raw bytes."""

from types import ModuleType

import numpy as np

from spectral_arl_backends import Host

from ._errors import needing


def _curves() -> tuple[ModuleType, ModuleType]:
    with needing("cryptography"):
        from cryptography.hazmat.primitives.asymmetric import ed25519, x25519
    return ed25519, x25519


def new_signing_key() -> bytes:
    return bytes(_curves()[0].Ed25519PrivateKey.generate().private_bytes_raw())


def verifying_key(secret: bytes) -> bytes:
    key = _curves()[0].Ed25519PrivateKey.from_private_bytes(secret)
    return bytes(key.public_key().public_bytes_raw())


def sign(secret: bytes, content: bytes) -> bytes:
    return bytes(_curves()[0].Ed25519PrivateKey.from_private_bytes(secret).sign(content))


def is_signed(public: bytes, signature: bytes, content: bytes) -> bool:
    key = _curves()[0].Ed25519PublicKey.from_public_bytes(public)
    from cryptography.exceptions import InvalidSignature

    try:
        key.verify(signature, content)
    except InvalidSignature:
        return False
    return True


def new_round_key() -> tuple[bytes, bytes]:
    """A fresh X25519 key: its secret half, and its public half."""
    key = _curves()[1].X25519PrivateKey.generate()
    return key.private_bytes_raw(), key.public_key().public_bytes_raw()


def pair_mask(secret: bytes, other: bytes, context: bytes, count: int) -> Host:
    """`count` 64-bit words that only the holders of two round keys can compute."""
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
