"""A sender's allowance. Overspending delays it, and never drops anything."""

from time import monotonic


class TokenBucket:
    """A token bucket that fills with time, and with each round that the node finishes."""

    def __init__(self, capacity: float, per_second: float, per_round: float = 0) -> None:
        self._capacity = capacity
        self._per_second = per_second
        self._per_round = per_round
        self._balance = capacity
        self._updated = monotonic()

    def spend(self, amount: float) -> float:
        """Return the seconds until the balance is out of debt."""
        now = monotonic()
        self._fill((now - self._updated) * self._per_second)
        self._updated = now
        self._balance -= amount
        return max(-self._balance / self._per_second, 0.0)

    def next_round(self) -> None:
        self._fill(self._per_round)

    def _fill(self, amount: float) -> None:
        self._balance = min(self._balance + amount, self._capacity)
