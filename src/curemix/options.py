"""What a user can ask of a model, and say of an outcome. Each option is declared here alone.

`CureModel`, `analyze`, the command and the saved format all read these declarations. The command
imports this module as it starts, so nothing heavy may be imported here.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated, Any, TypedDict

BASELINES = (
    "cox, aft, exponential, weibull, lognormal, loglogistic, gamma, gengamma, gompertz or spline. "
    "A spline may name its scale (hazard, odds or normal) and 1 to 3 knots, as spline-odds-2."
)
_LEARNERS = "logit, probit, cloglog, spline, tree, svm, neural, xgboost, forest, gp or auto."


def option(metavar: str | None, text: str, default: Any = None, **settings: Any) -> Any:
    """A dataclass field, whose metadata say how the command shows it as a flag.

    ``settings`` may have the limits ``min`` and ``max``, and ``flags``, if the flag is not simply
    the field's name.
    """
    return field(default=default, metadata={"metavar": metavar, "help": text, **settings})


def column(text: str) -> Any:
    return option("COLUMN", text)


def switch(text: str) -> Any:
    return option(None, text, False)


def repeated(metavar: str, text: str) -> Any:
    """An option whose flag may be given several times, to make a list."""
    return option(metavar, f"{text} May be repeated.", repeated=True)


@dataclass(eq=False, repr=False)
class Options:
    """The parameters of `CureModel`, which documents them. An annotation lists the choices."""

    incidence: str | Sequence[str] | None = option(
        "FORMULA", "Who is uncured, such as 'age + C(stage)'."
    )
    latency: str | Sequence[str] | None = option("FORMULA", "When the uncured have the event.")
    _: KW_ONLY
    learner: Any = option("NAME", _LEARNERS, "logit")
    latency_learner: Any = option("NAME", "Learn the timing too: spline, xgboost or auto.")
    baseline: Any = option("NAME", BASELINES, "cox")
    shape: str | Sequence[str] = option(
        "FORMULA", "Covariates for a parametric baseline's shape.", "1"
    )
    structure: Any = option(
        "NAME", "mixture, promotion, none (no cure), or a number: the φ between them.", "mixture"
    )
    tail: Annotated[str, ("auto", "zero", "exponential", "family")] = option(
        "NAME", "After follow-up: auto, or state zero, exponential or family.", "auto"
    )
    cure_prior: Any = option(
        "PRIOR", "On the cure fraction, as in 'beta(8, 12)'. A number fixes it."
    )
    no_events_after: float | None = option(
        "TIME", "After it the event cannot happen, as at a contract's term."
    )
    ties: Annotated[str, ("grouped", "breslow")] = option(
        "NAME", "grouped, or breslow as in R's smcure.", "grouped"
    )
    rounding: Annotated[str, ("auto", "down", "nearest", "up", "none")] = option(
        "NAME", "How times were rounded: auto, down, nearest, up or none.", "auto"
    )
    training: Annotated[str, ("likelihood", "imputation")] = option(
        "NAME", "How a learner is trained: likelihood or imputation.", "likelihood"
    )
    penalty: Any = option("NAME", "ridge, lasso or elasticnet.")
    missing: Annotated[str, ("drop", "impute")] = option(
        "NAME", "For a row that lacks a covariate: drop or impute.", "drop"
    )
    min_frequency: int | None = option(
        "N", "Pool new levels, and those with fewer subjects than this.", min=1
    )
    random_state: int | None = option(
        "N", "The same seed gives the same result.", 0, min=0, flags=["--seed"]
    )


class OutcomeOptions(TypedDict, total=False):
    """The keywords of `CureModel.fit`, which documents them. An annotation makes one a flag."""

    time: Annotated[Any, column("Time of the event or of censoring.")]
    event: Annotated[Any, column("1 or yes for an event, 0 or no if censored.")]
    event_value: Annotated[
        Any, option("VALUE", "The value or label that marks an event, if not plainly 1.")
    ]
    censored: Annotated[
        Any, repeated("VALUE", "A value that means no event, if there are several.")
    ]
    entry: Annotated[Any, column("Time of late entry.")]
    upper: Annotated[Any, column("End of the interval that --time starts; empty if censored.")]
    expected_hazard: Annotated[
        Any, column("Background hazard at exit, per unit of --time: relative survival.")
    ]
    background: Any
    external: Any
    weights: Annotated[Any, column("Frequency weights: the subjects in each row.")]
    sampling_weights: Annotated[Any, column("Survey or propensity weights.")]
    subject: Annotated[Any, column("Subject ID, for start-stop rows from --entry to --time.")]
    cluster: Annotated[Any, column("Groups, such as centres, whose subjects are not independent.")]
    drop_missing: Annotated[bool, switch("Allow over 10% of rows to be lost to missing values.")]
    trust: Annotated[
        str | Sequence[str], repeated("COLUMN", "Accept this column's outliers; or all.")
    ]
