"""The fusion paper's experiments, with fresh liars and with the fixed ones that give its zeros."""

from functools import partial
from itertools import product

from dflc_node.display.tables import Row
from dflc_node.lab.reproduce import fusing
from dflc_node.lab.reproduce.experiment import Cell, Chart, Experiment, Scale
from fusion_models import FixedCount, Independent, Scenario, sets, table_rows
from fusion_models.scenarios import Law
from fusion_models.training import SAMPLES

PROTOCOLS: dict[str, Row] = {"fresh": {}, "fixed": {"identities": "fixed", "noise_free": True}}
_VARIED = Chart("value", ("accuracy",), "rule", ("protocol", "varied"))


def _table(window: int, scale: Scale) -> Experiment:
    windows, steps = scale.pick(4000, 200_000, 10**6), scale.pick(15, None, None)
    cells = [
        Cell({"protocol": protocol}, partial(fusing.table_rules, name, row, windows))
        for protocol, given in PROTOCOLS.items()
        for name, row in table_rows(20, window, **given).items()
    ]
    cells += [
        Cell({"protocol": protocol}, partial(fusing.table_network, window, given, steps))
        for protocol, given in PROTOCOLS.items()
    ]
    return Experiment(cells, Chart("row", ("ber",), "rule", ("protocol",), bars=True, log_y=True))


table_1, table_2 = partial(_table, 4), partial(_table, 10)


def figure_2(scale: Scale) -> Experiment:
    """A network for each point."""
    states = {"i.i.d.": None, "rho = 0.1": 0.1, "rho = 0.95": 0.95}
    percents = scale.pick((30, 80), range(0, 101, 10), range(0, 101, 5))
    cells = [
        _cell(
            {"protocol": protocol, "states": name, "alpha": percent / 100},
            Scenario(liars=Independent(alpha=percent / 100), rho=states[name], **given),
            scale.pick(20, 40, None),
        )
        for (protocol, given), name, percent in product(PROTOCOLS.items(), states, percents)
    ]
    return Experiment(cells, Chart("alpha", ("accuracy",), "rule", ("protocol", "states")))


def figure_3(scale: Scale) -> Experiment:
    """A network for each point."""
    tenths = [n / 10 for n in scale.pick((1, 9), range(1, 10, 2), range(1, 10))]
    counts = scale.pick((4, 16), range(4, 21, 4), range(1, 21))
    some = Independent(alpha=0.4)
    points: list[tuple[str, float, Row]] = [
        *(("P0", p0, {"liars": some, "p_mal": 0.1, "p0": p0}) for p0 in tenths),
        *(("liars, k", k, {"liars": FixedCount(count=k), "p_mal": 0.1}) for k in counts),
        *(("P_mal", p_mal, {"liars": some, "p_mal": p_mal}) for p_mal in (*tenths[:-1], 1.0)),
    ]
    cells = [
        _cell(
            {"protocol": protocol, "varied": varied, "value": value},
            Scenario(**fields, **given),
            scale.pick(20, 40, None),
        )
        for (protocol, given), (varied, value, fields) in product(PROTOCOLS.items(), points)
    ]
    return Experiment(cells, _VARIED)


def figure_4(scale: Scale) -> Experiment:
    """n varies at m = 4, and m at n = 20."""
    sensors = scale.pick((10, 20), (10, 40, 100), range(10, 101, 10))
    windows = scale.pick((4, 10), (5, 20, 50), range(5, 51, 5))
    points = [("sensors, n", n, (n, 4)) for n in sensors]
    points += [("window, m", m, (20, m)) for m in windows]
    cells = [
        _cell(
            {"protocol": protocol, "varied": varied, "value": value},
            sets.global_set(*size, **given),
            scale.pick(24, 120, None),
        )
        for (protocol, given), (varied, value, size) in product(PROTOCOLS.items(), points)
    ]
    return Experiment(cells, _VARIED)


def figure_5(scale: Scale) -> Experiment:
    published = (50, 100, 250, 500, 1000, 2000)
    counts = scale.pick((50, SAMPLES), published[:-1], published)
    cells = [
        _cell(
            {"protocol": protocol, "samples": samples},
            sets.global_set(**given),
            scale.pick(24, 120, None),
            samples,
        )
        for (protocol, given), samples in product(PROTOCOLS.items(), counts)
    ]
    return Experiment(cells, Chart("samples", ("accuracy",), "rule", ("protocol",), log_x=True))


def global_set(scale: Scale) -> Experiment:
    measure = partial(fusing.beside_the_paper, samples=SAMPLES, steps=scale.pick(24, None, None))
    cells = [
        Cell({"protocol": protocol}, partial(measure, sets.global_set(**given)))
        for protocol, given in PROTOCOLS.items()
    ]
    return Experiment(cells, Chart("protocol", ("accuracy", "ber"), "rule", bars=True))


def timings(scale: Scale) -> Experiment:
    chart = Chart("protocol", ("train_seconds", "inference_seconds"), "rule", bars=True)
    return Experiment(global_set(scale).cells, chart)


def _cell(labels: Row, law: Law, steps: int | None, samples: int = SAMPLES) -> Cell:
    return Cell(labels, partial(fusing.learnt, law, samples, steps))
