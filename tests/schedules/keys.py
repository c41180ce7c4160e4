"""Seeded keys for the real signatures and coin. Results are cached, since runs repeat them."""

import random
from functools import cache, lru_cache

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from dflc_node.consensus import coin
from dflc_node.consensus.context import LocalIdentity
from dflc_node.wire.blobs import in_memory
from dflc_node.wire.membership import Membership, Voter
from dflc_node.wire.quorums import Quorums
from dflc_node.wire.signing import Signer

remember = lru_cache(maxsize=2000)


class Keyring:
    def __init__(self, nodes, variant):
        rng = random.Random(f"{nodes} {variant}")
        private = [rng.randbytes(32) for _ in range(nodes)]
        public = [Ed25519PrivateKey.from_private_bytes(k).public_key() for k in private]
        self.genesis = rng.randbytes(32)
        self.membership = Membership(
            self.genesis, [Voter(i, key.public_bytes_raw()) for i, key in enumerate(public)]
        )
        self.membership.signed = remember(self.membership.signed)
        self.signers = [Signer(self.membership, i, key) for i, key in enumerate(private)]
        polynomial = [rng.randrange(1, coin.ORDER) for _ in range(Quorums.of(nodes).one_honest)]
        shares = [coin.share_for(polynomial, i) for i in range(nodes)]
        points = [coin.times_base(share) for share in shares]
        self.coins = [
            coin.Coin(self.genesis, points, i, coin.to_bytes(x)) for i, x in enumerate(shares)
        ]
        valid, combine = remember(self.coins[0].valid), self.coins[0].combine
        combined = remember(lambda shares: combine(dict(shares)))
        for signer, own in zip(self.signers, self.coins, strict=True):
            signer.sign = remember(signer.sign)
            own.share, own.valid = remember(own.share), valid
            own.combine = lambda shares: combined(frozenset(shares.items()))

    def identity(self, index):
        return LocalIdentity(self.signers[index], self.coins[index], in_memory)


@cache
def keyring(nodes, variant=0):
    return Keyring(nodes, variant)
