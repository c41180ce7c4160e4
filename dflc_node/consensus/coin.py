"""The threshold coin of Cachin, Kursawe and Shoup, on Ed25519's prime-order group.

A secret x is Shamir-shared so that any F + 1 shares determine it. The coin of a name is one bit of
the hash of x*h, where h is the name hashed to the group. Node i publishes x_i*h with a
Chaum-Pedersen proof that it used the x_i behind its public key. F shares say nothing about the
coin, and any F + 1 valid ones give the same.
"""

import secrets
import struct
from collections.abc import Mapping, Sequence
from functools import lru_cache, reduce
from hashlib import sha512
from math import prod

from nacl import bindings as sodium
from nacl.exceptions import CryptoError

ORDER = 2**252 + 27742317777372353535851937790883648493
_NAME = struct.Struct(">10s32sQHH")


class Coin:
    """One member's view of the cluster's coin."""

    def __init__(self, genesis: bytes, public: Sequence[bytes], index: int, secret: bytes) -> None:
        self._genesis = genesis
        self._public = public
        self._index = index
        self._secret = secret

    def name(self, round: int, proposer: int, epoch: int) -> bytes:
        return _NAME.pack(b"dflc/coin", self._genesis, round, proposer, epoch)

    def share(self, name: bytes) -> bytes:
        x, h = to_int(self._secret), _to_group(name)
        point = times(x, h)
        t = _to_scalar(b"nonce", self._secret, name)
        c = _challenge(name, self._public[self._index], h, point, times_base(t), times(t, h))
        return point + to_bytes(c) + to_bytes(t + c * x)

    def valid(self, name: bytes, node: int, share: bytes) -> bool:
        point, c, z = share[:32], to_int(share[32:64]), to_int(share[64:])
        key, h = self._public[node], _to_group(name)
        try:  # libsodium refuses zero scalars, and points outside the prime-order group
            t_base = sodium.crypto_core_ed25519_sub(times_base(z), times(c, key))
            t_h = sodium.crypto_core_ed25519_sub(times(z, h), times(c, point))
        except CryptoError:
            return False
        return c == _challenge(name, key, h, point, t_base, t_h)

    def combine(self, shares: Mapping[int, bytes]) -> int:
        """The coin, from F + 1 valid shares."""
        terms = [times(_lagrange(node, list(shares)), s[:32]) for node, s in shares.items()]
        return sha512(b"dflc/coin-bit" + add(terms)).digest()[0] & 1


def random_polynomial(threshold: int) -> list[int]:
    return [1 + secrets.randbelow(ORDER - 1) for _ in range(threshold)]


def share_for(polynomial: Sequence[int], node: int) -> int:
    """The polynomial at node + 1. Its value at 0 is the secret."""
    return sum(a * pow(node + 1, power, ORDER) for power, a in enumerate(polynomial)) % ORDER


def to_bytes(scalar: int) -> bytes:
    return (scalar % ORDER).to_bytes(32, "little")


def to_int(data: bytes) -> int:
    return int.from_bytes(data, "little")


def times(scalar: int, point: bytes) -> bytes:
    return sodium.crypto_scalarmult_ed25519_noclamp(to_bytes(scalar), point)


def times_base(scalar: int) -> bytes:
    return sodium.crypto_scalarmult_ed25519_base_noclamp(to_bytes(scalar))


def add(points: Sequence[bytes]) -> bytes:
    return reduce(sodium.crypto_core_ed25519_add, points)


def _lagrange(node: int, nodes: Sequence[int]) -> int:
    others = [other for other in nodes if other != node]
    return prod(o + 1 for o in others) * pow(prod(o - node for o in others), -1, ORDER)


@lru_cache(maxsize=256)
def _to_group(name: bytes) -> bytes:
    uniform = sha512(name).digest()
    return add([sodium.crypto_core_ed25519_from_uniform(h) for h in (uniform[:32], uniform[32:])])


def _challenge(*parts: bytes) -> int:
    return _to_scalar(b"challenge", *parts)


def _to_scalar(tag: bytes, *parts: bytes) -> int:
    return to_int(sha512(b"dflc/coin-" + tag + b"".join(parts)).digest()) % ORDER
