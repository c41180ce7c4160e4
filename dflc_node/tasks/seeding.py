"""Seeding the global random generators of torch, numpy and Python from a site's secret."""

import random
from hashlib import shake_256

import numpy as np
import torch
from numpy.random import SeedSequence

from dflc_node.errors import DflcError

_WORDS = 624  # of 32 bits, in the state of a Mersenne Twister
# Their place in torch's CPUGeneratorImplStateLegacy, which stores each in 64 bits. Before them are
# the seed, two 32-bit counters and the position.
_STATE = slice(3, 3 + _WORDS)


def seed_generators(entropy: SeedSequence) -> None:
    """Give each generator a state of its own, which cannot be found by trying every seed."""
    # Hashed, since each word that a SeedSequence generates depends on only 32 bits of it.
    secret = entropy.generate_state(4).astype("<u4").tobytes()

    def derived(purpose: bytes, length: int) -> bytes:
        return shake_256(purpose + secret).digest(length)

    random.seed(derived(b"python", 32))
    np.random.seed(np.frombuffer(derived(b"numpy", 32), "<u4"))
    torch.manual_seed(int.from_bytes(derived(b"gpu", 8)))  # CUDA uses all 64 bits
    fill_cpu_generator(derived(b"cpu", 4 * _WORDS))


def seeded_generator() -> np.random.Generator:
    """One that follows from the last `seed_generators`."""
    return np.random.default_rng(random.getrandbits(128))


def fill_cpu_generator(words: bytes) -> None:
    """Replace the whole state just after `manual_seed`, of which the CPU uses only 32 bits."""
    state = torch.get_rng_state()
    twister = state.numpy().view(np.uint64)[_STATE]
    if len(twister) != _WORDS or twister[0] != torch.initial_seed() % 2**32:
        raise DflcError(
            f"torch {torch.__version__} stores its random state in a way that dflc does not know, "
            "so training cannot be seeded in secret; install an earlier torch or a later dflc"
        )
    twister[:] = np.frombuffer(words, "<u4")
    torch.set_rng_state(state)
