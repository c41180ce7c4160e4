"""Which of a site's metrics go into its proposal."""

import logging
from collections.abc import Collection, Mapping, Sequence

from dflc_node.ledger.payload import shareable

log = logging.getLogger(__name__)


class Publisher:
    def __init__(self, names: Sequence[str], public: Collection[str] | None) -> None:
        """`public` are the only ones that a task with differential privacy lets out."""
        self._names = names
        self._sent = {name for name in names if public is None or name in public}
        self._missed: set[str] = set()
        if withheld := [name for name in names if name not in self._sent]:
            log.warning("this site trains privately, so it does not share %s", ", ".join(withheld))

    def figures(self, measured: Mapping[str, float] | None) -> tuple[float | None, ...]:
        if measured is None:
            return ()
        for name in self._sent - measured.keys() - self._missed:
            self._missed.add(name)
            known = ", ".join(measured) or "nothing"
            log.warning("`share` names %r, and this site's evaluation gives %s", name, known)
        return tuple(shareable(measured.get(n)) if n in self._sent else None for n in self._names)
