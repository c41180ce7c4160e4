"""What a node learns of its own speed, so that a slow one still makes its rounds."""

from dflc_node.node.rounds.deadlines import Deadlines


class StragglerPolicy:
    def __init__(self, deadlines: Deadlines) -> None:
        self._deadlines = deadlines
        self._slow = False  # the last training was cut short
        self._training = 0.0  # seconds of the last one
        self._caution = 0.0  # how much earlier to stop, after missing rounds
        # Seconds, as last measured:
        self.evaluating = 0.0
        self.stepping = 0.0  # between two looks of the task at its turn
        self.delivering = 0.0  # to encode, store and transfer

    def round_ended(self, *, missed: bool) -> None:
        """What a slow node measures leaves out how late it learns that a round has begun."""
        grace = self._deadlines.grace
        if not self._slow:
            self._caution = 0.0
        elif missed:
            self._caution = min(self._caution + grace / 2, 3 * grace)
        else:
            self._caution *= 0.98

    def trained(self, seconds: float, *, cut: bool) -> None:
        """Of the time that a cut training would have taken, all that is known is: longer."""
        needed, self._slow, self._training = seconds + self.delivering, cut, seconds
        self._deadlines.estimate = 2 * max(needed, self._deadlines.delay) if cut else needed

    @property
    def estimate_ms(self) -> int:
        return max(round(self._deadlines.estimate * 1000), 1)

    @property
    def deadline(self) -> float:
        """When training must have ended. The task stops a step ahead of it."""
        return self._deadlines.deadline(self.delivering + self._caution)

    @property
    def too_slow_to_evaluate(self) -> bool:
        """A node that only just makes its rounds has no time for a measurement that all share."""
        return self._slow and self.evaluating > self._deadlines.grace

    @property
    def too_late_to_train(self) -> bool:
        """A slow node that has fallen behind sits a round out, to be in time for the next."""
        late = self._slow and self._deadlines.quorum_at is not None
        return late and self.stepping + self.delivering > self._deadlines.grace / 2

    def can_finish(self, start: float) -> bool:
        """Whether a training that starts then would be in time for this round."""
        least = self.stepping if self._slow else self._training
        return start + least + self.delivering <= self._deadlines.expected_end
