"""What a user can ask of a model, and say of an outcome. Each option is declared here alone.

`CureModel`, `analyze`, the command and the saved format all read these declarations. The command
imports this module as it starts, so nothing heavy may be imported here.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, TypedDict


@dataclass(eq=False, repr=False)
class Options:
    """The parameters of `CureModel`, which documents them. An annotation lists the choices."""

    incidence: str | Sequence[str] | None = None
    latency: str | Sequence[str] | None = None
    _: KW_ONLY
    learner: Any = "logit"
    latency_learner: Any = None
    baseline: Any = "cox"
    shape: str | Sequence[str] = "1"
    structure: Any = "mixture"
    tail: Annotated[str, ("auto", "zero", "exponential", "family")] = "auto"
    cure_prior: Any = None
    no_events_after: float | None = None
    ties: Annotated[str, ("grouped", "breslow")] = "grouped"
    rounding: Annotated[str, ("auto", "down", "nearest", "up", "none")] = "auto"
    training: Annotated[str, ("likelihood", "imputation")] = "likelihood"
    penalty: Any = None
    missing: Annotated[str, ("drop", "impute")] = "drop"
    min_frequency: int | None = None
    random_state: int | None = 0


class OutcomeOptions(TypedDict, total=False):
    """The keywords of `CureModel.fit`, which documents them."""

    time: Any
    event: Any
    entry: Any
    upper: Any
    expected_hazard: Any
    background: Any
    external: Any
    weights: Any
    sampling_weights: Any
    subject: Any
    cluster: Any
    event_value: Any
    censored: Any
    drop_missing: bool
    trust: str | Sequence[str]
