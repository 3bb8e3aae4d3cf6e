"""The checks of an analysis in words: follow-up, other tails, calibration and proportionality."""

from collections.abc import Callable, Iterator

import pandas as pd

from curemix.data.sample import Roles
from curemix.display import Block, p_value, percent, with_interval
from curemix.fitting.latency import baseline_title
from curemix.models.competing import cause_remark
from curemix.models.summary import tail_sentences
from curemix.validation.diagnose import Diagnosis
from curemix.workflows.findings import Findings
from curemix.workflows.wording import SIGNIFICANCE_LEVEL, bullets, series


def each_cause(found: Findings, tell: Callable[[Findings], Iterator[Block]]) -> Iterator[Block]:
    """A section for each kind of event, under a heading if there are several."""
    for event, own in found.causes.items():
        blocks = list(tell(own))
        if blocks and own is not found:
            yield f"The cause-specific model of {event}{cause_remark(own.fitted)}"
        yield from blocks


def checks(found: Findings) -> Iterator[Block]:
    roles = found.fitted.training.roles
    if (diagnosis := found.diagnosis) is not None:
        yield from _follow_up(diagnosis, roles)
    if tails := tail_sentences(found.fitted):
        yield " ".join(tails)
    if diagnosis is not None:
        yield from _other_tails(diagnosis, roles)
        if found.fitted.fit.hold is not None and not found.fitted.baseline.has_density:
            yield "The model's own estimate is a posterior mean, so it may differ from these."
        said = [*found.fitted.cautions(), *tails]
        yield from (note for note in diagnosis.notes if note not in said)
    if found.calibration is not None:
        for time, table in found.calibration.groupby("time"):
            when = roles.when(float(str(time)))
            yield from _calibration(found.chosen_name, when, table.droplevel("time"))
    if found.proportional_hazards is not None:
        yield hazards_sentence(found.proportional_hazards)


def failures(found: Findings) -> Iterator[Block]:
    yield from (f"There is no {piece}. {why}" for piece, why in found.failures.items())


def _follow_up(diagnosis: Diagnosis, roles: Roles) -> Iterator[Block]:
    plateau, table = diagnosis.plateau, diagnosis.checks
    passed = table["reason"][table["passed"]]
    count = plateau.followed_beyond
    beyond = {0: "no subject is", 1: "1 subject is"}.get(count, f"{count:,} subjects are")
    tally = f"passes all {len(table)} checks:"
    if failed := len(table) - len(passed):
        tally = f"fails {failed} of {len(table)} checks, which are listed in the answer."
        tally += " It passes the rest:" if len(passed) else ""
    yield bullets(
        f"The last event is at {roles.when(plateau.last_event)}, and {beyond} followed beyond it. "
        f"The cure fraction {tally}",
        passed,
    )


def _other_tails(diagnosis: Diagnosis, roles: Roles) -> Iterator[Block]:
    table = diagnosis.sensitivity.dropna(subset="cure_fraction")
    if table.empty:
        return
    yield (
        "Sensitivity analysis: the cure fraction under other tails and latency distributions, "
        "from the data alone. A smaller ΔAIC is a better fit."
    )
    shown = {
        "cured": table["cure_fraction"].map(percent),
        "ΔAIC": table["delta_aic"].map("{:.1f}".format, na_action="ignore").fillna("–"),
    }
    if not table["converged"].all():
        shown["flags"] = table["converged"].map({True: "", False: "not converged"})
    yield pd.DataFrame(shown).rename(index=baseline_title).rename_axis(None)
    earlier = diagnosis.shortened.iloc[1:].dropna(subset="cure_fraction")
    if len(earlier):
        points = (
            f"{percent(row['cure_fraction'])} at {roles.when(row['follow_up'])}"
            + (" (not converged)" if not row["converged"] else "")
            for _, row in earlier.iterrows()
        )
        yield f"Had follow-up ended earlier, the estimate would have been {series(points)}."


def _calibration(name: str, when: str, table: pd.DataFrame) -> Iterator[Block]:
    off = (table["predicted"] < table["lower"]) | (table["predicted"] > table["upper"])
    judged = table["lower"].count()
    if not judged:
        return
    inside = f"{judged - off.sum()} of" if off.any() else "all"
    # With five groups, one falls outside by chance about a quarter of the time.
    verdicts = {0: "", 1: ", as is common by chance"}
    verdict = verdicts.get(off.sum(), ", which suggests miscalibration")
    yield (
        f"Calibration: the {name} model's held-out predicted risk by {when}, in groups from low "
        f"risk to high. It lies within the 95% interval of the observed risk in {inside} {judged} "
        f"groups{verdict}."
    )
    observed = table[["observed", "lower", "upper"]].to_numpy()
    shown = {
        "subjects": table["subjects"].map("{:,}".format),
        "predicted": table["predicted"].map(percent),
        "observed (95% CI)": [with_interval(row, percent) for row in observed],
    }
    yield pd.DataFrame(shown).rename_axis("group")


def hazards_sentence(table: pd.DataFrame) -> str:
    overall, terms = table["p"].iloc[-1], table["p"].drop("(all)", errors="ignore")
    if pd.isna(overall):
        return "Proportional hazards could not be checked, since a refit did not converge."
    p = "(p < 0.001)" if overall < 0.001 else f"(p = {p_value(overall)})"
    if overall >= SIGNIFICANCE_LEVEL:
        return f"The test of proportional hazards in the latency finds no clear departure {p}."
    worst = terms.index[terms < SIGNIFICANCE_LEVEL]
    where = f", most clearly for {series(worst)}" if len(worst) else ""
    return (
        f"The latency's hazards are not proportional {p}{where}. Read its hazard ratios as "
        "averages over time, or try baseline='lognormal', or a parametric baseline with "
        "covariates in shape=."
    )
