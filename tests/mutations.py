"""Break the protocol or the default rule in one place at a time, and check that the tests notice.

Run it with `python -m tests.mutations [PREFIX]`, where a prefix such as `aggregation` chooses the
files. It works on a copy of the source.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
OF_THE_PROTOCOL = ["tests/consensus", "tests/replica", "tests/schedules/test_crashes.py"]
# Without the rule's fingerprint, which would notice any change and prove nothing.
OF_THE_RULE = [f"tests/aggregation/test_{name}.py" for name in ("screens", "guests", "rules")]
OF_THE_RULE += [f"tests/node/test_{name}.py" for name in ("witness", "triggers", "late")]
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
RULES["aggregation/d2ts/directions.py"] = {
    "pass an update that stands apart": ("within(limit, distance)", "within(9, distance)"),
    "pass a reversal in noise": ("if common <= 0.1:", "if True:"),
    "pass a burst": ("max(0.2, 2.5 * top(against, seen.f))", "9"),
    "pass solitary inputs": ("max(self.allowed, chance,", "max(9, chance,"),
    "pass a climber": ('seen.along < state["pull"][seen.ids]', "seen.along < np.inf"),
}
RULES["aggregation/d2ts/discounts.py"] = {
    "pass a steady push": ("return fresh * fresh", "return np.ones(len(ids))"),
    "pass a long update": ("self.slack, self.slack + 0.9", "1e30, 2e30"),
    "pass a short update": ("where=norms < shortest", "where=False"),
    "pass a trigger": ("untriggered(seen.triggers,", "untriggered(0 * seen.triggers,"),
    "pass copies": ("if not seen.f:", "if True:"),
}
RULES["aggregation/d2ts/core.py"] = {
    "do not clip": ("* clipping * room", "* room"),
    "reward presence": (" / np.maximum(seen.presence, seen.presence.max() / 2)", ""),
    "ignore sizes": ("say * shared * sizes", "say * shared"),
    "act through trust alone": ("np.minimum(trust[seen.ids], at_once)", "trust[seen.ids]"),
}
RULES["aggregation/d2ts/evidence.py"] = {
    "take noise for disagreement": ("np.maximum(self.repeats, 0.3)", "1.0"),
    "judge lengths without sizes": ("if (sizes == sizes[0]).all():", "if True:"),
}
RULES["aggregation/d2ts/rule.py"] = {
    "seat late updates in the core": ("return fresh if enough", "return fresh if False"),
}
RULES["aggregation/d2ts/guests.py"] = {
    "ignore the witnesses": ("* admitted * accepted, {}", "* admitted, {}"),
    "let guests undo the course": ("own * against - UNDO", "0 * against - UNDO"),
    "admit a reversed update": ("claims * ramp(lost, *REVERSED)", "claims * 1"),
    "admit a runaway": ("usual, usual + RUNAWAY", "9, 10"),
    "admit a trigger": ("untriggered(triggers,", "untriggered(0 * triggers,"),
    "give noise its full reach": ("clip(*REACH) * allowed", "clip(*REACH)"),
    "grow a reach that does not help": ("GROW if helps[node]", "GROW if True"),
    "give each guest its own budget": ("claims / (crowd or 1.0), reach", "claims, reach"),
}
RULES["aggregation/reports.py"] = {
    "let f witnesses refuse a part": ("accepts), axis=0)[f]", "accepts), axis=0)[f - 1]"),
    "let f witnesses pass a part": ("accepts), axis=0)[f]", "accepts), axis=0)[f + 1]"),
    "let f witnesses see a trigger": ("axis=0)[-1 - f]", "axis=0)[-f]"),
}
RULES["node/rounds/witness.py"] = {
    "witness without a budget": ("self._tries and self._credit > 0", "self._tries"),
    "let a guest shrink the weights": ("if not against > SHRINKING[0]:", "if True:"),
    "tolerate nothing near a loss of 0": ("max(abs(base), self._floor)", "abs(base)"),
}
RULES["node/rounds/triggers.py"] = {
    "take a topic for a trigger": ("discount * (rest + 4 * rivals)", "(rest + 4 * rivals)"),
    "take a ripple for one": ("rest += 0.05 *", "rest += 0 *"),
    "take a site's own words for one": ("(rest + 4 * rivals)", "rest"),
}


def tests_of(name):
    return OF_THE_RULE if name.startswith(("aggregation", "node/rounds")) else OF_THE_PROTOCOL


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


def first_failure(folder, tests):
    command = [sys.executable, "-B", "-m", "pytest", "-xq", "-p", "no:cacheprovider", *tests]
    output = subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout
    failed = re.search(r"^FAILED \S+::(\S+)", output, re.MULTILINE)
    return failed and failed[1]


def main(prefix=""):
    survivors = 0
    with tempfile.TemporaryDirectory() as folder:
        for part in ("dflc_node", "tests"):
            shutil.copytree(ROOT / part, Path(folder, part), ignore=shutil.ignore_patterns("*.pyc"))
        shutil.copy(ROOT / "pyproject.toml", folder)
        chosen = [mutant for mutant in mutants() if mutant[1].startswith(prefix)]
        every = sorted({test for _, name, _ in chosen for test in tests_of(name)})
        assert not first_failure(folder, every), "the tests fail without any change"
        for title, name, source in chosen:
            Path(folder, "dflc_node", name).write_text(source)
            caught = first_failure(folder, tests_of(name))
            shutil.copy(ROOT / "dflc_node" / name, Path(folder, "dflc_node", name))
            print(f"{title:52} {caught or 'SURVIVED'}", flush=True)
            survivors += not caught
    sys.exit(bool(survivors))


if __name__ == "__main__":
    main(*sys.argv[1:])
