"""How far the model can be trusted."""

from collections.abc import Iterator

import pandas as pd

from curemix.analysis.findings import Findings
from curemix.analysis.wording.phrases import bullets, series
from curemix.diagnosis import Diagnosis
from curemix.display import Block, figure, p_value, percent, with_interval
from curemix.model.sentences import tail_sentences, warning_sentences


def checks(found: Findings) -> Iterator[Block]:
    if (diagnosis := found.diagnosis) is not None:
        yield from _follow_up(diagnosis)
    if tails := tail_sentences(found.fitted):
        yield " ".join(tails)
    if diagnosis is not None:
        yield from _other_tails(diagnosis)
        said = [*warning_sentences(found.fitted), *tails]
        yield from (note for note in diagnosis.notes if note not in said)
    if found.calibration is not None:
        for time, table in found.calibration.groupby("time"):
            yield from _calibration(found.chosen_name, float(str(time)), table.droplevel("time"))
    if found.proportional_hazards is not None:
        yield _hazards(found.proportional_hazards)


def failures(found: Findings) -> Iterator[Block]:
    yield from (f"There is no {piece}. {why}" for piece, why in found.failures.items())


def _follow_up(diagnosis: Diagnosis) -> Iterator[Block]:
    plateau, table = diagnosis.plateau, diagnosis.checks
    passed = table["reason"][table["passed"]]
    beyond = (
        "1 subject is" if (count := plateau.followed_beyond) == 1 else f"{count:,} subjects are"
    )
    tally = f"passes all {len(table)} checks:"
    if not diagnosis.identified:
        tally = f"fails {len(table) - len(passed)} of {len(table)} checks, as the answer says."
        tally += " It passes the rest:" if len(passed) else ""
    yield bullets(
        f"The last event is at time {figure(plateau.last_event)}, and {beyond} followed beyond it. "
        f"The cure fraction {tally}",
        passed,
    )


def _other_tails(diagnosis: Diagnosis) -> Iterator[Block]:
    table = diagnosis.sensitivity.dropna(subset="cure_fraction")
    if table.empty:
        return
    yield "The cure fraction under other assumptions about the tail. A smaller ΔAIC fits better."
    shown = {
        "cured": table["cure_fraction"].map(percent),
        "ΔAIC": table["delta_aic"].map("{:.1f}".format, na_action="ignore").fillna("–"),
    }
    if not table["converged"].all():
        shown["flags"] = table["converged"].map({True: "", False: "not converged"})
    yield pd.DataFrame(shown).rename_axis(None)
    earlier = diagnosis.shortened.iloc[1:].dropna(subset="cure_fraction")
    if len(earlier):
        points = (
            f"{percent(row['cure_fraction'])} at time {figure(row['follow_up'])}"
            + (" (not converged)" if not row["converged"] else "")
            for _, row in earlier.iterrows()
        )
        yield f"Had follow-up ended earlier, the cure fraction would have been {series(points)}."


def _calibration(name: str, time: float, table: pd.DataFrame) -> Iterator[Block]:
    off = (table["predicted"] < table["lower"]) | (table["predicted"] > table["upper"])
    judged = table["lower"].count()
    if not judged:
        return
    inside = f"{judged - off.sum()} of" if off.any() else "all"
    # With five groups, one falls outside by chance about a quarter of the time.
    verdict = "so its risks are off" if off.sum() > 1 else "as chance allows" if off.any() else ""
    yield (
        f"Calibration: the {name} model's held-out risk of the event by time {figure(time)}, in "
        f"groups from low risk to high. It lies within the observed 95% interval in "
        f"{inside} {judged} groups{', ' if verdict else ''}{verdict}."
    )
    observed = [
        with_interval(row, percent) for row in table[["observed", "lower", "upper"]].to_numpy()
    ]
    yield pd.DataFrame(
        {
            "subjects": table["subjects"].map("{:,}".format),
            "predicted": table["predicted"].map(percent),
            "observed (95% CI)": observed,
        }
    ).rename_axis("group")


def _hazards(table: pd.DataFrame) -> str:
    overall, terms = table["p"].iloc[-1], table["p"].drop("(all)", errors="ignore")
    if pd.isna(overall):
        return "Proportional hazards could not be checked, since a refit did not converge."
    p = "(p < 0.001)" if overall < 0.001 else f"(p = {p_value(overall)})"
    if overall >= 0.05:
        return f"There is no clear sign that the latency's hazard ratios change with time {p}."
    worst = terms.index[terms < 0.05]
    where = f", most clearly for {series(worst)}" if len(worst) else ""
    return (
        f"The latency's hazard ratios change with time {p}{where}. Read them as averages, or try "
        "baseline='lognormal', or a parametric baseline with covariates in shape=."
    )
