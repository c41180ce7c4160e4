import random

import pytest

from dflc_node.consensus.erasure import ErasureCode
from dflc_node.consensus.merkle import MerkleTree, root_from
from dflc_node.wire.blobs import STRIPE, in_memory
from dflc_node.wire.quorums import Quorums


@pytest.mark.parametrize("nodes", [1, 2, 4, 7, 13])
@pytest.mark.parametrize("length", [1, 10, STRIPE, 2 * STRIPE + 5])
def test_any_k_fragments_rebuild_the_payload(nodes, length):
    rng, quorums = random.Random(length), Quorums.of(nodes)
    code, payload = ErasureCode(quorums), in_memory([rng.randbytes(length)])
    for _ in range(3):
        chosen = rng.sample(range(nodes), quorums.fragments)
        fragments = {index: in_memory(code.fragment(payload, index)) for index in chosen}
        assert in_memory(code.decode(fragments, length)).digest == payload.digest


@pytest.mark.parametrize("sizes", [{0: 5}, {0: 5, 4: 5}, {0: 5, 1: 4}])
def test_zfec_is_never_handed_wrong_indices_or_lengths(sizes):
    fragments = {index: in_memory([bytes(size)]) for index, size in sizes.items()}
    with pytest.raises(ValueError, match="2 fragments"):
        next(ErasureCode(Quorums.of(4)).decode(fragments, 10))


@pytest.mark.parametrize("count", [2, 5, 128])
def test_a_merkle_path_proves_one_leaf_at_one_place_for_one_length(count):
    leaves = [bytes([index]) * 32 for index in range(count)]
    tree = MerkleTree(leaves, 100)
    for index, leaf in enumerate(leaves):
        assert root_from(leaf, index, tree.path(index), 100) == tree.root
        assert root_from(leaf, index ^ 1, tree.path(index), 100) != tree.root
        assert root_from(leaf, index, tree.path(index), 101) != tree.root
