"""Agreed settings. They are part of the genesis, so every node has the same."""

from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    StringConstraints,
    model_validator,
)

from dflc_node.errors import UsageError

Aggregation = Literal[
    "d2ts",
    "d2ts-paper",
    "mean",
    "multi-krum",
    "median",
    "trimmed-mean",
]
Size = Annotated[float, Field(ge=1e-6, le=1e12)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]


def _listed(value: object) -> object:
    """`--set` takes a list with or without its brackets."""
    if isinstance(value, str):
        return value.strip("[]() ").split(",")
    return [value] if isinstance(value, int | float) else value


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Grace(Section):
    """How long a round waits for proposals that are missing once a quorum is in."""

    factor: float = Field(0.5, ge=0, description="The grace, as a share of the agreed delay.")
    floor: float = Field(0.25, ge=0, description="The shortest grace, in seconds.")
    cap: float = Field(600, ge=0, description="The longest grace, in seconds.")
    join: float = Field(
        20, ge=0, description="Seconds that a starting node waits for peers that it has not seen."
    )
    rank: int | None = Field(
        None,
        ge=1,
        description="The agreed delay is the rank-th smallest estimate. The rank is kept between "
        "F + 1 and the subset's size less F; unset, it is the top of that range.",
    )

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.floor > self.cap:
            raise ValueError(f"the floor ({self.floor:g}) is above the cap ({self.cap:g})")
        return self


class Trust(Section):
    kappa: float = Field(0.2, ge=0.001, le=1, description="The share of a round's score in trust.")
    memory: float = Field(
        0.1, ge=0.001, le=1, description="The share of a round's cosines in their moving average."
    )
    guests: bool = Field(
        True,
        description="Whether an unusual site's update counts, once witnesses have tried it. "
        "False is the strict rule, for sites whose data is alike.",
    )
    slack: float = Field(
        1.1, ge=1, le=100, description="Updates are clipped to this times an honest one's length."
    )
    solitary: float = Field(
        0.025,
        gt=0,
        le=1,
        description="The share of an update that may lie on inputs which no other node moves. "
        "1 turns this test for backdoors off.",
    )
    alpha: float = Field(
        0.5, ge=0, le=1, description="For d2ts-paper: the share of the spatial score in a score."
    )
    window: int = Field(
        5, ge=1, le=100, description="For d2ts-paper: the rounds that the temporal score covers."
    )


class OuterSettings(Section):
    rule: Literal["none", "momentum", "adam"] = Field(
        "none", description="The optimizer that is applied to the aggregate."
    )
    rate: float | None = Field(
        None, ge=1e-6, le=100, description="Its learning rate. Unset, it is 1, or 0.01 for adam."
    )
    momentum: Annotated[float, AfterValidator(lambda value: round(value, 6))] = Field(
        0.5, ge=0, le=0.999, description="The share of its last step that it keeps."
    )


class Agreed(Section):
    codec: Literal["int8", "int16"] = Field("int8", description="The mantissas of an update.")
    aggregation: Aggregation = Field("d2ts", description="The rule that weighs updates.")
    broadcast: Literal["direct", "coded"] = Field(
        "direct", description="Whether payloads travel whole, or always erasure-coded."
    )
    ordering: Literal["trust", "fifo"] = Field(
        "trust", description="Whose waiting work a node does first."
    )
    waiting: Literal["adaptive", "synchronized", "none"] = Field(
        "adaptive", description="When a node proposes, and whether late ones get a grace."
    )
    weights: Annotated[tuple[Size, ...] | None, BeforeValidator(_listed)] = Field(
        None,
        min_length=1,
        description="Each member's size, such as its number of examples. Unset, all are equal.",
    )
    staleness: int = Field(
        30,
        ge=0,
        le=1000,
        description="For how many rounds an update that missed its round can still count.",
    )
    share: Annotated[tuple[Name, ...] | None, BeforeValidator(_listed)] = Field(
        None,
        max_length=16,
        description="The metrics that sites publish to each other. Unset, none leave a site.",
    )
    best: str | None = Field(
        None, description="NAME:max or NAME:min, of the shared metric that chooses the best model."
    )
    patience: int | None = Field(
        None, ge=1, description="Rounds without a new best model, after which every node stops."
    )
    seed: int = Field(0, ge=0, lt=2**32, description="Seeds the initial weights and the data.")
    grace: Grace = Field(default_factory=Grace.model_construct)
    trust: Trust = Field(default_factory=Trust.model_construct)
    outer: OuterSettings = Field(default_factory=OuterSettings.model_construct)
    task: dict[str, JsonValue] = Field({}, description="The task's options.")

    @model_validator(mode="after")
    def _weights_apply(self) -> Self:
        if self.weights and self.aggregation not in ("d2ts", "mean"):
            raise ValueError(f"{self.aggregation} cannot use `weights`; choose d2ts or mean")
        return self

    @model_validator(mode="after")
    def _best_is_shared(self) -> Self:
        name, _, direction = (self.best or ":max").rpartition(":")
        if len(set(self.share or ())) < len(self.share or ()):
            raise ValueError("`share` names a metric twice")
        if direction not in ("max", "min"):
            raise ValueError(f"best cannot be {self.best!r}; write it as accuracy:max or loss:min")
        if self.best is not None and name not in (self.share or ()):
            raise ValueError(f"best needs a metric that is shared; add --set share={name}")
        if self.patience and not self.best:
            raise ValueError("patience counts from the best model; add --set best=accuracy:max")
        return self

    def check_members(self, nodes: int) -> None:
        if self.weights and len(self.weights) != nodes:
            raise UsageError(
                f"weights has {len(self.weights)} sizes for {nodes} members; give one for each, "
                "as in --set weights=" + ",".join(["100"] * min(nodes, 4))
            )
