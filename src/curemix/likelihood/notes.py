"""What a fit has to tell besides its estimates: facts, which are saved, and their sentences."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from curemix.errors import counted

_FILLED_SHOWN = 20
_HAZARDS = {
    "spline": "a smooth hazard",
    "xgboost": "a boosted hazard",
    "mixture": "the learned incidence with a smooth latency",
}
_UNUSED = {
    "no_cure": "this model has no cure fraction",
    "only_omits": (
        "this model has no cure fraction, though a row that lacks one of those columns is left out"
    ),
    "no_covariates": "the incidence has no covariates to learn from",
    "regression": "it is for a learner, and this model is a regression",
    "no_coefficients": "there is no coefficient for it to shrink",
    "own_tail": "this baseline has a tail of its own, which is taken as stated",
    "no_steps": "it is for a semiparametric baseline",
    "only_order": "this latency takes the times as they were recorded",
}


@dataclass(frozen=True)
class Note:
    """It prints as a sentence. Topics and the names of their facts are part of the saved format."""

    topic: str
    facts: dict[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        return _SENTENCES[self.topic](**self.facts)


def subsample_notes(caps: Mapping[str, int | None], rows: int) -> tuple[Note, ...]:
    """One for each learner that trains on fewer rows than these."""
    capped = [(name, cap) for name, cap in caps.items() if cap and rows > cap]
    return tuple(Note("subsample", {"learner": name, "rows": cap}) for name, cap in capped)


def _filled(columns: Sequence[tuple[str, int, Any, bool]]) -> str:
    """``columns`` has each one's name, subjects filled, fill, and whether it has an indicator."""
    phrases = [
        f"{name} with {f'{fill:.6g}' if isinstance(fill, float) else fill} ({count:,} missing, "
        f"{'with an' if marked else 'no'} indicator)"
        for name, count, fill, marked in columns[:_FILLED_SHOWN]
    ]
    if len(columns) > _FILLED_SHOWN:
        phrases.append(f"and {len(columns) - _FILLED_SHOWN:,} more")
    done = f"Imputed: {'; '.join(phrases)}." if phrases else "No value needed to be imputed."
    return f"{done} A gap in a new row gets the training median, or the commonest level."


def _pooled(column: str, least: int, own: bool, levels: int, subjects: int) -> str:
    fate = "as the level (other)" if own else "as the average of the other levels"
    if not levels:
        return f"No level of {column} has under {least:,} subjects. A new one counts {fate}."
    return (
        f"Pooled in {column}: {counted(levels, 'rare level')} of under {least:,} subjects "
        f"({subjects:,} in all) and any new one, {fate}."
    )


def _terms(terms: Sequence[Sequence[str]]) -> str:
    names = (" × ".join(term) if len(term) > 1 else f"a threshold in {term[0]}" for term in terms)
    return f"Selected terms: {', '.join(names)}."


def _blend(members: Sequence[Any], shares: Sequence[float]) -> str:
    parts = (f"{share:.0%} {one.label}" for share, one in zip(shares, members, strict=True))
    return f"The weights of the auto ensemble: {', '.join(parts)}."


def _gain(model: Any, gain: float, error: float, share: float) -> str:
    """``model`` is a learner, or None for the stack of them all."""
    name = "stacked ensemble" if model is None else model.label
    return (
        f"Compared with the simpler models, the {name} changes the out-of-fold log-likelihood by "
        f"{gain:+.1f} (standard error {error:.1f}), so its weight is {share:.0%}."
    )


def _penalty(
    mix: float, parts: Sequence[tuple[str, float, bool, int, int]], spared: Sequence[str]
) -> str:
    """``parts`` has each one's name, strength, whether that was tuned, and slopes kept of all."""
    phrases = [
        f"{part} strength {strength:.3g} ({'cross-validated' if tuned else 'as given'})"
        + (f", which keeps {kept:,} of {shrunk:,}" if mix else "")
        for part, strength, tuned, kept, shrunk in parts
    ]
    rest = f" Not penalised: {', '.join(spared)}." if spared else ""
    name = {0.0: "ridge", 1.0: "lasso"}.get(mix, f"elastic net (mix {mix:g})")
    return f"Penalty: {name}; {'; '.join(phrases) or 'nothing to shrink'}.{rest}"


def _timing(members: Sequence[str], shares: Sequence[float], cells: int) -> str:
    parts = (f"{share:.0%} {_HAZARDS[one]}" for share, one in zip(shares, members, strict=True))
    subject = "Survival" if "mixture" in members else "The latency"
    return f"{subject} is learned in {cells} time intervals: {', '.join(parts)}."


def _unused(option: str, value: str | None, reason: str) -> str:
    given = "" if value is None else repr(value)
    return f"The option {option}={given} had no effect: {_UNUSED[reason]}."


_SENTENCES: dict[str, Callable[..., str]] = {
    "text": lambda text: text,  # a sentence from format 1
    "learner": lambda learner: learner.describe(),
    "terms": _terms,
    "blend": _blend,
    "gain": _gain,
    "shrunk_latency": lambda: (
        "The latency's slopes are shrunk towards 0, which suits prediction. To report their "
        "effects, use learner='logit'."
    ),
    "penalty": _penalty,
    "timing": _timing,
    "shrunk": lambda: (
        "The estimates are shrunk towards 0, so they have no standard errors or p-values."
    ),
    "subsample": lambda learner, rows: (
        f"For speed, {_HAZARDS.get(learner, f'the {learner}')} is trained on a weighted random "
        f"sample of about {rows:,} rows."
    ),
    "filled": _filled,
    "pooled": _pooled,
    "unused_option": _unused,
    "unused_strength": lambda part: (
        f"The penalty's {part} strength had no effect: nothing there is shrunk."
    ),
}
