"""Named sets of scenarios, and scenarios from text."""

from collections.abc import Callable
from functools import partial
from typing import Any

from pydantic import ValidationError

from fusion_models.arrays import FusionError
from fusion_models.scenarios import (
    MAX_SENSORS,
    MAX_WINDOW,
    FixedCount,
    Independent,
    Law,
    Liars,
    MaxEntropy,
    Mixture,
    Scenario,
)


def table_rows(sensors: int = 20, window: int = 4, **common: Any) -> dict[str, Scenario]:
    """The eight rows of the paper's tables. The fixed counts scale with `sensors`."""
    laws: dict[str, Liars] = {
        **{f"alpha={share}%": Independent(alpha=share / 100) for share in (30, 40, 45)},
        **{f"k={share}%": FixedCount(count=sensors * share // 100) for share in (30, 40, 45)},
        "k<n/2": MaxEntropy(below=max(sensors // 2, 1)),
        "k<n/3": MaxEntropy(below=max(sensors // 3, 1)),
    }
    sized = partial(Scenario, sensors=sensors, window=window, **common)
    return {name: sized(liars=law) for name, law in laws.items()}


def attack_families(sensors: int = 20, window: int = 4, **common: Any) -> dict[str, list[Scenario]]:
    """Scenarios by kind of attack. In each, liars are the minority on average."""
    sized = partial(Scenario, sensors=sensors, window=window, **common)
    fixed = [FixedCount(count=sensors * share // 100) for share in (30, 35, 40, 45)]
    return {
        "independent": [sized(liars=Independent(alpha=alpha)) for alpha in (0.3, 0.35, 0.4)],
        "fixed count": [sized(liars=liars) for liars in fixed],
        "maximum entropy": [
            sized(liars=MaxEntropy(below=max(sensors * share // 100, 1))) for share in (40, 45, 50)
        ],
        "Markov": [sized(liars=liars, rho=rho) for liars in fixed[1:3] for rho in (0.3, 0.7)],
        "unbalanced": [sized(liars=liars, p0=p0) for liars in fixed[1:3] for p0 in (0.35, 0.65)],
        "synchronized": [sized(liars=liars, synchronized=True) for liars in fixed[:3]],
    }


def training_set(sensors: int = 20, window: int = 4, **common: Any) -> Mixture:
    """Every kind of attack by a minority, with most weight on the largest minorities."""
    sized = partial(Scenario, sensors=sensors, window=window)
    most, many = (FixedCount(count=count) for count in ((sensors - 1) // 2, sensors * 2 // 5))
    variations: list[dict[str, Any]] = [
        *({"p_mal": p_mal} for p_mal in (0.5, 0.7, 0.9)),
        *({"missing": missing} for missing in (0.1, 0.3, 0.6)),
        *({"noise": noise} for noise in (0.02, 0.2, 0.3)),
        *({"rho": 0.95}, {"rho": 0.1}, {"p0": 0.05}, {"p0": 0.95}),
    ]
    scenarios = [
        *(s for family in attack_families(sensors, window, **common).values() for s in family),
        *(sized(liars=many, **variation | common) for variation in variations),
        *(sized(liars=Independent(alpha=alpha), **common) for alpha in (0.02, 0.15)),
        *[sized(liars=most, **common)] * 12,
    ]
    return Mixture(scenarios=tuple(scenarios))


def global_set(sensors: int = 20, window: int = 4, **common: Any) -> Mixture:
    """Our reconstruction of the paper's set, with its 76 configurations at 20 sensors.

    Liars are often the majority in it, and then no rule can tell them from the rest.
    """
    sized = partial(Scenario, sensors=sensors, window=window, **common)
    some = Independent(alpha=0.4)
    scenarios = [
        *(sized(liars=Independent(alpha=step / 20)) for step in range(21)),
        *(sized(liars=FixedCount(count=count)) for count in range(1, sensors + 1)),
        *(sized(liars=MaxEntropy(below=max(sensors // part, 1))) for part in (4, 3, 2)),
        *(sized(liars=some, rho=step / 10) for step in range(11)),
        *(sized(liars=Independent(alpha=step / 8), synchronized=True) for step in range(1, 8)),
        *(sized(liars=some, p0=step / 8) for step in range(1, 8)),
        *(sized(liars=some, p_mal=step / 8) for step in range(1, 8)),
    ]
    return Mixture(scenarios=tuple(scenarios))


_SETS: dict[str, Callable[..., dict[str, Any]]] = {
    "table": table_rows,
    "training": lambda **given: {"training": training_set(**given)},
    "global": lambda **given: {"global": global_set(**given)},
}
_LIARS = {
    "alpha": (Independent, "alpha"),
    "k": (FixedCount, "count"),
    "below": (MaxEntropy, "below"),
}


def parse(text: str, sensors: int = 20, window: int = 4) -> dict[str, Law]:
    """`alpha=0.3,p_mal=0.8`, `k=8`, `below=10`, or a set, as in `table,identities=fixed`."""
    pairs = (part.partition("=") for part in "".join(text.lower().split()).split(","))
    given: dict[str, Any] = {key.replace("-", "_"): value or "true" for key, _, value in pairs}
    fields = [name for name in Scenario.model_fields if name not in ("liars", "sensors", "window")]
    for key in given.keys() - {*fields, *_LIARS, *_SETS}:
        raise FusionError(f"a scenario has no {key!r}; use {', '.join([*_LIARS, *_SETS, *fields])}")
    if len(kinds := given.keys() - fields) != 1:
        raise FusionError(f"{text!r} needs exactly one of {', '.join([*_LIARS, *_SETS])}")
    number = given.pop(kind := kinds.pop())
    given |= {"sensors": sensors, "window": window}
    try:
        if kind in _SETS:
            return _SETS[kind](**given)
        law, field = _LIARS[kind]
        return {text: Scenario(liars=law(**{field: number}), **given)}
    except ValidationError as invalid:
        error = invalid.errors()[0]
        cause = error["msg"].removeprefix("Value error, ").replace("Input", repr(error["input"]))
        raise FusionError(f"in the scenario {text!r}, {cause}") from None


def assumed(texts: list[str] | None, sensors: int, window: int) -> Mixture:
    """What a rule is told about a file. Beyond the most sensors, only the share of liars counts."""
    sizes = min(max(sensors, 1), MAX_SENSORS), min(max(window, 1), MAX_WINDOW)
    return mixed(texts or ["alpha=0.3"], *sizes)


def mixed(texts: list[str], sensors: int, window: int) -> Mixture:
    """All that these name, in equal parts."""
    parts = [law.parts() for text in texts for law in parse(text, sensors, window).values()]
    return Mixture(
        scenarios=tuple(scenario for scenarios, _ in parts for scenario in scenarios),
        weights=tuple(weight for _, weights in parts for weight in weights),
    )
