"""Local settings, and how `--set`, the environment and node.toml become settings."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from typing import Annotated, Any, Literal, TypeVar

import tomli_w
from pydantic import AfterValidator, BaseModel, Field, JsonValue, ValidationError

from dflc_node.errors import UsageError
from dflc_node.ledger.settings import Agreed, Section
from dflc_node.network.addresses import Address
from dflc_node.tasks.catalogue import TASKS
from dflc_node.tasks.sources import Source

FORMAT = 1
M = TypeVar("M", bound=BaseModel)
Tree = dict[str, Any]
Place = Annotated[str, AfterValidator(lambda text: str(Address.parse(text)))]


def checked_device(text: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", text.lower()):
        raise UsageError(f"device cannot be {text!r}; write auto, cpu, cuda, or cuda:N")
    return text.lower()


class Http(Section):
    host: str = Field("127.0.0.1", description="The address at which metrics are served.")
    port: int = Field(ge=1, le=65535, description="The port at which metrics are served.")
    open: bool = Field(False, description="Whether /v1 answers other machines too, with no login.")


class Local(Section):
    task: str = Field(description="The task that this node runs. It never runs one a peer names.")
    peers: list[Place] = Field(description="Every member's address in order, this node's included.")
    listen: Place | None = Field(
        None, description="Where to take peers, if not at this node's own entry in `peers`."
    )
    device: Annotated[str, AfterValidator(checked_device)] = Field(
        "auto",
        description="Where to train: cpu, cuda:N, or auto, which takes a GPU if there is one.",
    )
    threads: int = Field(
        0, ge=0, description="Training threads of a process. 0 shares out this host's cores."
    )
    processes: int = Field(
        1, ge=1, le=256, description="Processes that train together at this site, one for each GPU."
    )
    train_seed: int | None = Field(
        None,
        ge=0,
        description="Makes training repeatable, and so predictable. Unset, its seeds are secret.",
    )
    train_limit: float | None = Field(
        None,
        gt=0,
        description="Seconds after which training has failed. Unset, only a hung task is stopped.",
    )
    witness: bool = Field(
        True, description="Whether to try guests' updates on this site's data, and report on them."
    )
    tolerance: float | None = Field(
        None,
        ge=0,
        description="The share of its loss that this site gives up for guests in a round. "
        "Unset, it is 0.13, or 0 on the fusion task.",
    )
    peer_timeout: float = Field(
        10, ge=3, description="Seconds of silence after which a peer counts as gone."
    )
    linger: float = Field(
        10, ge=0, description="Seconds to stay after the last round, for peers that lack it."
    )
    keep_every: int = Field(
        0, ge=0, description="Also keep the model of every Kth round. 0 keeps only the newest."
    )
    tensorboard: str | None = Field(
        None,
        coerce_numbers_to_str=True,
        description="A folder for TensorBoard's events. Each node writes to its own below it.",
    )
    log_level: Literal["debug", "info", "warning"] = Field("info", description="What to log.")
    log_format: Literal["text", "json"] = Field("text", description="How to write the log.")
    http: Http
    site: dict[str, JsonValue] = Field({}, description="The task's local options.")


def split(assignments: Iterable[str]) -> tuple[Tree, Tree]:
    """Sort KEY=VALUE texts into agreed and local settings."""
    agreed: Tree = {}
    local: Tree = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals or not key:
            raise UsageError(f"--set {assignment!r} is not KEY=VALUE; for example: --set threads=2")
        head, *rest = key.lower().split(".", 1)
        tree = agreed if head in Agreed.model_fields and key.lower() != "task" else local
        if rest and head in ("task", "site"):
            rest = key.split(".", 1)[1:]
        value = _value(text)
        if head == "peers" and isinstance(value, str):
            value = value.split(",")
        tree.update(merged(tree, {head: {rest[0]: value} if rest else value}))
    return agreed, local


def local_only(assignments: Iterable[str], stored: Tree | None = None) -> Tree:
    """`stored`, overridden by the assignments. An agreed setting in either is refused."""
    agreed, local = split(assignments)
    misplaced = (stored or {}).keys() & Agreed.model_fields.keys() - Local.model_fields.keys()
    for key in (*agreed, *misplaced):
        raise UsageError(
            f"`{key}{'.*' if key == 'task' else ''}` is agreed when a cluster is made, and cannot "
            "change afterwards; choose it with `dflc init --set`"
        )
    return merged(stored or {}, local)


def from_environment(environment: Mapping[str, str]) -> Iterator[str]:
    """DFLC_HTTP_PORT=1 is http.port=1. Names that are no setting's are left to other programs."""
    for name, text in environment.items():
        if name.startswith("DFLC_"):
            key = name.removeprefix("DFLC_").lower()
            head, _, rest = key.partition("_")
            if key in Local.model_fields or key in Agreed.model_fields:
                yield f"{key}={text}"
            elif head in ("http", "site", "task", "grace", "trust", "outer"):
                yield f"{head}.{rest.lstrip('_')}={text}"


def merged(base: Tree, over: Tree) -> Tree:
    both = {
        key: merged(base[key], value)
        for key, value in over.items()
        if isinstance(value, dict) and isinstance(base.get(key), dict)
    }
    return base | over | both


def validated(model: type[M], tree: Tree, prefix: str = "", source: str = "") -> M:
    try:
        return model.model_validate(tree)
    except ValidationError as invalid:
        error = min(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
    key = prefix + ".".join(str(part) for part in error["loc"])
    if error["type"] == "extra_forbidden":
        known = [*names(model, prefix)] if prefix else [*names(Agreed), *names(Local)]
        close = get_close_matches(key, known, n=1, cutoff=0.75)
        fix = f"did you mean {close[0]}?" if close else f"the settings are {', '.join(known)}"
        raise UsageError(f"there is no setting {key!r}{source}; {fix}")
    if error["type"] == "missing":
        raise UsageError(f"the setting {key} is missing{source}; add it")
    cause = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if not key:  # settings that do not go together
        raise UsageError(cause)
    raise UsageError(f"{key} cannot be {error['input']!r}{source}: {cause}")


def task_options(task: str, kind: Literal["task", "site"], options: Tree) -> Tree:
    """A task's `task.*` or `site.*` settings, checked and with their defaults."""
    if Source.parse(task):
        return options
    if task not in TASKS:
        raise UsageError(
            f"there is no task {task!r}; choose one of {', '.join(TASKS)}, or name your own as "
            "path/to/file.py:factory, package.module:factory, or the folder of a Flower app"
        )
    model = TASKS[task].agreed if kind == "task" else TASKS[task].local
    return validated(model, options, f"{kind}.").model_dump()


def names(model: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from names(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name + (".*" if field.default == {} else "")


def as_toml(local: Local) -> str:
    """Every local setting with its description. Those left at their defaults are commented out."""
    try:
        site = tomli_w.dumps({"site": local.site})
    except TypeError:
        raise UsageError("a `site.*` setting cannot be null; leave it out") from None
    if local.task in TASKS:
        site = f"[site]\n{_entries(TASKS[local.task].local.model_validate(local.site))}"
    return (
        "# This node's own settings. DFLC_* variables and `dflc run --set` override them.\n"
        "# The agreed settings are in genesis.json, and cannot change.\n"
        f"format = {FORMAT}\n{_entries(local)}\n[http]\n{_entries(local.http)}"
        f"\n{site}"
    )


def _entries(section: BaseModel) -> str:
    text = ""
    for name, field in type(section).model_fields.items():
        value = getattr(section, name)
        if not isinstance(value, dict | BaseModel):
            line = f"{name} =\n" if value is None else tomli_w.dumps({name: value})
            given = name in section.model_fields_set and value is not None
            text += f"\n# {field.description}\n{'' if given else '# '}{line}"
    return text


def _value(text: str) -> Any:
    """Numbers, booleans and lists as in JSON; anything else is text."""
    try:
        return json.loads(text, parse_constant=str)
    except ValueError:
        return text
