"""What a peer can be caught doing. Faults are counted and logged; only a proof excludes."""

from enum import StrEnum


class Fault(StrEnum):
    MALFORMED = "malformed"
    FLOOD = "flood"
    BAD_SIGNATURE = "bad_signature"
    EQUIVOCATION = "equivocation"
    CONFLICTING_VOTE = "conflicting_vote"
    BAD_PAYLOAD = "bad_payload"
    FALSE_ACCUSATION = "false_accusation"
    BAD_FRAGMENT = "bad_fragment"
    BAD_COIN = "bad_coin"
    BAD_CHECKPOINT = "bad_checkpoint"
    SLOW_SOURCE = "slow_source"


class FaultError(Exception):
    """Bytes from a peer break the protocol."""

    def __init__(self, fault: Fault, detail: str) -> None:
        super().__init__(detail)
        self.fault = fault
