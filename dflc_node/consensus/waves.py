"""When the votes that have gathered are worth an fsync and a write to every peer.

A usual round is three waves, each with a vote for every proposer: ECHO, READY and AUX. Sent one by
one, they would take N * N writes at each node. This is only a hint, and the driver's patience with
an unfinished wave is short.
"""

from dflc_node.wire.messages import Aux, Echo, Parcel, Ready, Term, Vote


class Waves:
    def __init__(self) -> None:
        self._echoes = self._readies = self._accepts = 0

    def ends_one(self, vote: Vote | Parcel, proposers: int) -> bool:
        """`proposers` is how many can be expected to propose."""
        if type(vote) is Echo or type(vote) is Parcel:
            self._echoes += 1
            return self._echoes >= proposers
        if type(vote) is Ready:
            self._readies += 1
            return self._readies >= self._echoes
        if type(vote) is Aux and (vote.epoch, vote.bit) == (0, 1):
            self._accepts += 1
            return self._accepts >= self._readies
        return type(vote) is not Term  # which a usual round does not wait for
