"""Blocks of a kernel matrix that are kept from one pass of conjugate gradients to the next."""

import math
import threading
from collections.abc import Callable, Hashable

from spectral_arl_backends import Adapter, Array


class KeptBlocks:
    """Keeps the first blocks that are made, up to `room` numbers. Threads may share it."""

    def __init__(self, ops: Adapter, room: int, dtype: str) -> None:
        self._room = room
        self._store = ops.storage(room, dtype)
        self._blocks: dict[Hashable, Array] = {}
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._blocks)

    def get(self, key: Hashable, make: Callable[[], Array]) -> Array:
        """The block that is kept under `key`, or else the one that `make` computes."""
        if key in self._blocks:
            return self._blocks[key]
        block = make()
        size = math.prod(block.shape)
        with self._lock:
            if size > self._room:
                return block
            self._room -= size
        self._blocks[key] = self._store(block)
        return block
