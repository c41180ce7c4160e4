"""Break the protocol in one place at a time, and check that the tests notice.

Run it with `python -m tests.mutations`. It works on a copy of the source.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
TESTS = ["tests/consensus", "tests/replica", "tests/schedules/test_crashes.py"]
THRESHOLD = re.compile(r"quorums\.(quorum|one_honest|honest_majority|fragments)\b")
WITH_THRESHOLDS = [
    *(f"consensus/{name}.py" for name in ("agreement", "broadcast", "direct", "coded", "subset")),
    "replica/finality.py",
    "replica/recovery.py",
    "wire/membership.py",
]
RULES = {}
RULES["consensus/agreement.py"] = {
    "drop the CONF step": ("self._confirm(epoch, seen)", "seen"),
    "CONF carries the admitted bits": ("self.epoch, seen))", "self.epoch, epoch.admitted))"),
    "drop past-epoch relays": (
        "if backers >= self._quorums.one_honest",
        "if vote.epoch >= self.epoch and backers >= self._quorums.one_honest",
    ),
    "halt on decision": ("self.decision = bit\n", "self.decision, self.halted = bit, True\n"),
    "TERM counts as AUX": (
        "        self._context.blame_all(self._terms.add(",
        "        self._epochs[self.epoch].aux.add(senders, ONLY[bit])\n"
        "        self._context.blame_all(self._terms.add(",
    ),
    "take ballots of any epoch": (" or vote.epoch > self.epoch + EPOCH_WINDOW", ""),
    "never repeat an epoch": ("vote.epoch >= EPOCH_WINDOW", "False"),
}
RULES["replica/recovery.py"] = {
    "observe one round less": ("OBSERVED_ROUNDS = 3", "OBSERVED_ROUNDS = 2"),
    "vote before the run is stored": (" and len(self._witnesses) >= needed", ""),
    "ignore a later run": ("mark.run > self._run and", "False and"),
    "ignore a mark's votes": ("entries > self._found.get(round, 0)", "False"),
    "clear doubt without every peer": ("not self.unheard and not self._lost", "not self._lost"),
    "vote where a peer holds a vote": (
        "(through := self._forgotten) > certified",
        "(through := 0)",
    ),
    "send no marks": ("batch.send.insert(0, (peers, self._mark()))", "pass"),
}
RULES["node/driver/driver.py"] = {
    "overlook a proposal that waits": ("self.replica.arrived(sender, message)", "pass"),
}
RULES["node/driver/outbox.py"] = {
    "send before the commit": (
        "self._seal(batch)\n",
        "self._seal(batch)\n        self._release(batch)\n",
    ),
    "send during a commit": (
        "        if self.committing is not None:\n",
        "        if self.committing is not None:\n            self._release(self._waiting)\n",
    ),
}


def mutants():
    for name in WITH_THRESHOLDS:
        source = (ROOT / "dflc_node" / name).read_text()
        for found in THRESHOLD.finditer(source):
            line = source.count("\n", 0, found.start()) + 1
            lowered = f"{source[: found.end()]} - 1{source[found.end() :]}"
            yield f"{name}:{line} {found[1]} - 1", name, lowered
    for name, rules in RULES.items():
        source = (ROOT / "dflc_node" / name).read_text()
        for title, (old, new) in rules.items():
            assert source.count(old) == 1, f"{title}: the source has changed"
            yield title, name, source.replace(old, new)


def first_failure(folder):
    command = [sys.executable, "-B", "-m", "pytest", "-xq", "-p", "no:cacheprovider", *TESTS]
    output = subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout
    failed = re.search(r"^FAILED \S+::(\S+)", output, re.MULTILINE)
    return failed and failed[1]


def main():
    survivors = 0
    with tempfile.TemporaryDirectory() as folder:
        for part in ("dflc_node", "tests"):
            shutil.copytree(ROOT / part, Path(folder, part), ignore=shutil.ignore_patterns("*.pyc"))
        shutil.copy(ROOT / "pyproject.toml", folder)
        assert not first_failure(folder), "the tests fail without any change"
        for title, name, source in mutants():
            Path(folder, "dflc_node", name).write_text(source)
            caught = first_failure(folder)
            shutil.copy(ROOT / "dflc_node" / name, Path(folder, "dflc_node", name))
            print(f"{title:52} {caught or 'SURVIVED'}", flush=True)
            survivors += not caught
    sys.exit(bool(survivors))


if __name__ == "__main__":
    main()
