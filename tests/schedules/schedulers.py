"""Adversarial schedulers. Each gives an event a time; the earliest goes first, and all go."""

from dflc_node.wire.messages import Aux, BulkMessage, BVal, CoinShare, Conf

LATE = 1000.0


class Reorder:
    """Delays over three orders of magnitude."""

    def __init__(self, network):
        self.network = network
        self.random = network.rng.random
        self.hurry = network.rng.choice((0.01, 1, 1, 10))  # of timers, against messages

    def delay(self, kind, sender, receiver, message):
        base = 10 ** (3 * self.random() - 2)
        return base * self.hurry if kind == "timer" else base


class Starve(Reorder):
    """One honest node hears, or is heard, only when nothing else can happen."""

    def __init__(self, network):
        super().__init__(network)
        self.victim = network.rng.choice(network.honest).index
        self.deaf, self.mute = network.rng.choice(((True, False), (False, True), (True, True)))

    def delay(self, kind, sender, receiver, message):
        starved = (self.deaf and receiver == self.victim) or (self.mute and sender == self.victim)
        return super().delay(kind, sender, receiver, message) + LATE * starved


class Partition(Reorder):
    """The honest nodes are split, anew every so often. The Byzantine ones reach both sides."""

    def __init__(self, network):
        super().__init__(network)
        self.period = network.rng.choice((10, 40, LATE))
        self.until = 0

    def delay(self, kind, sender, receiver, message):
        now = self.network.now
        if now >= self.until:
            self.until = now + self.period
            self.side = {node.index: self.random() < 0.5 for node in self.network.honest}
        across = {self.side.get(sender), self.side.get(receiver)} == {True, False}
        return super().delay(kind, sender, receiver, message) + across * (self.until - now)


class Split(Reorder):
    """Keeps F proposals on the brink of their grace, and shows each node one bit first."""

    def __init__(self, network):
        super().__init__(network)
        self.hurry = 1
        self.brink = network.rng.sample(range(network.quorums.nodes), network.quorums.faulty)

    def delay(self, kind, sender, receiver, message):
        delay = self.random()
        if kind == "timer" or (kind == "train" and receiver in self.brink):
            return delay * 4 + (5 if kind == "train" else 2)
        if type(message) in (BVal, Aux) and message.bit != self.favourite(receiver, message):
            return delay + 3
        return delay * (3 if type(message) is BulkMessage else 1)

    def favourite(self, receiver, vote):
        return receiver % 2


class CoinReader(Split):
    """Learns each coin as early as it can, and then steers the laggards towards the other bit.

    It holds the Byzantine nodes' shares, so the first honest share may be all that it needs.
    """

    def __init__(self, network):
        super().__init__(network)
        self.shares = {}
        self.coins = {}

    def delay(self, kind, sender, receiver, message):
        if type(message) is CoinShare and sender not in self.network.byzantine:
            self.learn(sender, message)
        # The laggards are kept back, so that their votes are still open when the coin is known.
        laggard = receiver in self.brink and type(message) in (BVal, Aux, Conf)
        wait = 8 if laggard and message.epoch % 3 == 2 else 0
        return super().delay(kind, sender, receiver, message) + wait

    def learn(self, sender, share):
        where, coins = (share.round, share.proposer, share.epoch), self.network.keys.coins
        name = coins[0].name(*where)
        known = self.shares.setdefault(
            where, {i: coins[i].share(name) for i in self.network.byzantine}
        )
        known[sender] = share.share
        if where not in self.coins and len(known) == self.network.quorums.one_honest:
            self.coins[where] = coins[0].combine(known)
            self.network.counted["coin read early"] += 1
            self.network.hasten(lambda vote: self.opposes_coin(vote, where))

    def opposes_coin(self, vote, where):
        same = isinstance(vote, BVal | Aux) and (vote.round, vote.proposer, vote.epoch) == where
        return same and vote.bit != self.coins[where]

    def favourite(self, receiver, vote):
        coin = self.coins.get((vote.round, vote.proposer, vote.epoch))
        return receiver % 2 if coin is None else 1 - coin


SCHEDULERS = {kind.__name__: kind for kind in (Reorder, Starve, Partition, Split, CoinReader)}
