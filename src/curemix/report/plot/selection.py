"""Choosing among models and covariates, and how far the data determine the cure fraction."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from curemix.display import percent
from curemix.errors import InputError, look_up
from curemix.fitting.latency import baseline_title
from curemix.likelihood.incidence import Z95
from curemix.report.plot import style
from curemix.report.plot.style import BLUE, GUIDE, Row, draw_rows, leading, plain, readable_term
from curemix.validation.comparison import Comparison
from curemix.validation.diagnose import Diagnosis
from curemix.validation.selection import PenaltyPath, Stability

# A family whose AIC is more than this above the best has next to no support (Burnham and Anderson
# 2002), and is drawn hollow.
UNSUPPORTED_DELTA_AIC = 10
# The axis of a profile log-likelihood runs this far below its maximum, and this far above.
_PROFILE_DEPTH, _PROFILE_HEADROOM = 5.0, 0.9
_NAMED_PATHS, _MOST_PATHS = 6, 100


def profile_likelihood(diagnosis: Diagnosis, *, ax: Axes | None = None) -> Axes:
    """The cure fraction's profile log-likelihood and 95% interval, from `curemix.diagnose`."""
    converged = _converged(diagnosis)
    if diagnosis.profile.empty:
        raise InputError("This diagnosis has no profile likelihood, since its refit failed.")
    ax = style.prepare(ax, 3.6, converged=converged)
    cures, values = diagnosis.profile[["cure_fraction", "log_likelihood"]].to_numpy().T
    lower, upper = diagnosis.profile_interval
    bottom, top = -_PROFILE_DEPTH, _PROFILE_HEADROOM
    span = ax.axvspan(lower, upper, ymax=bottom / (bottom - top), color=BLUE, alpha=0.12, lw=0)
    ax.plot(cures, values - values.max(), color=BLUE)
    ax.axhline(-(Z95**2) / 2, **GUIDE)
    name = f"95% profile interval: {percent(lower)} to {percent(upper)}"
    style.legend(ax, [(span, name)], loc="upper left", borderaxespad=0.1)
    ax.set(xlabel="Cure fraction", ylabel="Relative log-likelihood", ylim=(bottom, top))
    ax.margins(x=0)
    ax.locator_params(axis="x", nbins=7, steps=style.ROUND_STEPS)
    style.as_percent(ax, "x")
    return ax


def tail_sensitivity(diagnosis: Diagnosis, *, ax: Axes | None = None) -> Axes:
    """The cure fraction under other tails, other families and shorter follow-up.

    The dotted line is the model's estimate. A hollow point is a family whose AIC is more than 10
    above the best, or a fit that did not converge.
    """
    converged, table = _converged(diagnosis), diagnosis.sensitivity

    def row(name: object, cure: float, is_sound: bool, behind: float = np.nan) -> Row:
        text = percent(cure) + (f"  (ΔAIC {behind:,.1f})" if behind >= 0 else "")
        remark = "" if is_sound else "failed" if np.isnan(cure) else "did not converge"
        filled = is_sound and not behind > UNSUPPORTED_DELTA_AIC
        return Row(name, cure, text=text, remark=remark, filled=filled)

    families = table[["cure_fraction", "converged", "delta_aic"]].itertuples(name=None)
    cuts = diagnosis.shortened[["follow_up", "cure_fraction", "converged"]].to_numpy()[1:]
    others = [row(baseline_title(name), *rest) for name, *rest in families]
    earlier = [row(f"at {diagnosis.roles.when(float(f'{end:.3g}'))}", *rest) for end, *rest in cuts]
    groups = {"Under other tails and families": others, "Had follow-up ended earlier": earlier}
    cure = diagnosis.cure_fraction
    limits = 0, min(1.0, 1.15 * np.nanmax([cure, *(r.estimate for r in others + earlier)]) + 0.01)
    ax = draw_rows(ax, groups, "Cure fraction", reference=cure, converged=converged, limits=limits)
    ax.locator_params(axis="x", nbins=5, steps=style.ROUND_STEPS)
    style.as_percent(ax, "x")
    return ax


def _converged(diagnosis: Diagnosis) -> bool:
    style.require(diagnosis, Diagnosis, "the result of cm.diagnose(model, data)")
    return not any(note.startswith(style.NOT_CONVERGED) for note in diagnosis.notes)


def comparison(result: Comparison, *, ax: Axes | None = None) -> Axes:
    """How far each model of `curemix.compare` is behind the best.

    That is in held-out log score, with two standard errors either side, so a model whose line
    reaches 0 ties with the best. Without held-out rows it is in AIC. A flagged fit is hollow.
    """
    style.require(result, Comparison, "the result of cm.compare")
    table, rows = result.table, []
    scored = "log_score" in table
    for name, line in table.iterrows():
        behind = line["difference" if scored else "aic_difference"]
        reach = result.clear * line["se"] if scored else np.nan
        text = "" if np.isnan(behind) else f"{behind:z,.{4 if scored else 1}f}"
        remark = line["flags"].split(", ")[0] or ("not comparable" if np.isnan(behind) else "")
        rows.append(Row(name, behind, behind - reach, behind + reach, text, remark, not remark))
    score = "log-likelihood" if result.outcome.special else "log score"
    label = f"Held-out {score}:\ndifference (± {result.clear:g} SE)"
    return draw_rows(ax, {"": rows}, label if scored else "ΔAIC from the best", reference=0)


def penalty_path(path: PenaltyPath, part: str | None = None, *, ax: Axes | None = None) -> Axes:
    """One part's coefficients as its penalty weakens, from `curemix.penalty_path`.

    ``part`` is "incidence" or "latency"; by default the first that is penalised. The six terms
    that are largest at the model's strength are named, and up to 100 are drawn.
    """
    style.require(path, PenaltyPath, "the result of cm.penalty_path(model, data)")
    if not path.coefficients:
        raise InputError("No term of this model is penalised, so there is no path.")
    part = part or next(iter(path.coefficients))
    table, chosen = look_up("penalised part", part, path.coefficients), path.chosen[part]
    sizes = table.abs().to_numpy()
    order = np.lexsort([-sizes.max(axis=0), -sizes[table.index == chosen][0]])[:_MOST_PATHS]
    table = table.iloc[:, order[sizes[:, order].any(axis=0)]]
    table = table[table.index > 0]
    ax = style.prepare(ax)
    ax.plot(table.index, table.iloc[:, _NAMED_PATHS:].to_numpy(), color="#BBBBBB", linewidth=0.6)
    entries: style.Entries = [
        (ax.plot(values, **style.series(k, (k % 4, 4)))[0], plain(readable_term(str(name)), 18))
        for k, (name, values) in enumerate(table.iloc[:, :_NAMED_PATHS].items())
    ]
    if chosen:
        entries.append((ax.axvline(chosen, **GUIDE), "The model's strength"))
    style.legend(ax, entries, loc="upper left", bbox_to_anchor=(1, 1))
    ax.set(xscale="log", xlabel="Strength of the penalty", ylabel=f"Coefficient in the {part}")
    ends, count = (table.index.min(), table.index.max()), min(style.columns(ax) // 18, 4)
    ticks = [float(f"{v:.2g}") for v in np.geomspace(*ends, max(count, 2))]
    ax.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    ax.minorticks_off()
    ax.invert_xaxis()
    return ax


def stability_selection(result: Stability, *, top: int = 10, ax: Axes | None = None) -> Axes:
    """Each part's ``top`` terms from `curemix.stability_selection`; filled if they are selected."""
    style.require(result, Stability, "the result of cm.stability_selection(model, data)")

    def row(line: Any) -> Row:
        name, share = readable_term(line.Index), line.frequency
        return Row(name, share, text=f"{share:.0%}", filled=share >= result.threshold)

    groups = leading(result.frequencies.to_frame("frequency"), top, row)
    label = f"Selection frequency\nin {result.n:,} random halves"
    ax = draw_rows(ax, groups, label, reference=result.threshold, limits=(0, 1))
    style.as_percent(ax, "x")
    return ax
