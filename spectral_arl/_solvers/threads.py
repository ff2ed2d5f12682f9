"""How many threads may share one pass over the blocks of a kernel matrix."""

from .._core.workspace import Workspace
from .._mapping.kernels import Kernel

JOBS_PER_THREAD = 4  # the fewest that make a thread worth starting
_BLOCKS_PER_THREAD = 16  # the memory that each thread must have, as a multiple of one block's


def affordable_threads(kernel: Kernel, jobs: int, block_bytes: int, work: Workspace) -> int:
    """The most threads to run `jobs` on, if each job works on blocks of `block_bytes`.

    Each thread needs a few jobs, and room for its block. A user's own kernel gets no threads.
    """
    if not kernel._is_built_in:
        return 1
    return min(jobs // JOBS_PER_THREAD, work.memory // (_BLOCKS_PER_THREAD * block_bytes))
