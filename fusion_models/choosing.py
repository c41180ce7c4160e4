"""Rules by name, and comparing them."""

from collections.abc import Callable, Mapping

from fusion_models.arrays import FusionError, Reports
from fusion_models.metrics import Scores, score
from fusion_models.rules.bayes import MAX_BITS, Bayes, Optimum, hypothesis_bits
from fusion_models.rules.dawid_skene import DawidSkene
from fusion_models.rules.isolation import HardIsolation, SoftIsolation
from fusion_models.rules.passing import MessagePassing
from fusion_models.rules.rule import Rule
from fusion_models.rules.voting import ChairVarshney, Majority
from fusion_models.scenarios import Law, Scenario

_BLIND: dict[str, Callable[[], Rule]] = {
    "dawid-skene": DawidSkene,
    "majority": Majority,
    "hard-is": HardIsolation,
}
_INFORMED: dict[str, Callable[[Scenario], Rule]] = {
    "chair-varshney": ChairVarshney,
    "soft-is": SoftIsolation,
    "message-passing": MessagePassing,
}
_EXACT: dict[str, Callable[[Law], Rule]] = {"bayes": Bayes, "opt": Optimum}
NAMES = (*_BLIND, *_INFORMED, *_EXACT)
_BAYES_WORK = 2**31  # hypotheses x sensors x scenarios x windows: some tens of seconds


def rule_named(text: str, law: Callable[[], Law]) -> Rule:
    """`law` gives what the rule may assume about the attack, if it assumes anything."""
    known = {name.replace("-", ""): name for name in NAMES}
    name = known.get("".join(filter(str.isalpha, text.lower())), "")
    if name in _BLIND:
        return _BLIND[name]()
    if name in _EXACT:
        return _EXACT[name](law())
    if name not in _INFORMED:
        raise FusionError(f"there is no rule {text!r}; choose from {', '.join(NAMES)}")
    if len(scenarios := law().parts()[0]) > 1:
        raise FusionError(f"{name} assumes one scenario, not a mixture; name one, as in alpha=0.3")
    return _INFORMED[name](scenarios[0])


def compare(
    rules: Mapping[str, Rule], reports: Reports, states: Reports, law: Law | None = None
) -> dict[str, Scores]:
    """Beside majority and, where it can be computed for `law`, the Bayes limit."""
    rules = {**rules, "majority": Majority()}
    if law and (bits := hypothesis_bits(law)) <= MAX_BITS:
        work = sum(s.sensors << hypothesis_bits(s) for s in law.parts()[0]) * len(reports)
        if work * (1 if bits <= 11 and reports.dtype == bool else 8) <= _BAYES_WORK:
            rules["bayes"] = Bayes(law)
    return {name: score(rule.probabilities(reports), states) for name, rule in rules.items()}
