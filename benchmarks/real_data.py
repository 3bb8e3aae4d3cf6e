"""Held-out log score of the fully learned model, against general survival models.

python benchmarks/real_data.py [--sets NAME ...] [--cache FOLDER] [--rivals-only]
python benchmarks/real_data.py --speed [ROWS ...] [--sets NAME ...]
"""

import argparse
import json
import warnings
from itertools import product
from pathlib import Path
from time import process_time

import numpy as np
import pandas as pd
import real_sets
from sklearn.model_selection import StratifiedKFold
from survival_rivals import RIVALS, boosted_hazard, edges_of, kaplan_meier, log_score

import curemix as cm

GROUPS = {
    "development": real_sets.DEVELOPMENT,
    "set aside": real_sets.SET_ASIDE,
    "simulated": real_sets.SIMULATED,
}


def learned(table, rows, out, edges):
    formula = " + ".join(table.columns.drop(["time", "event"])) or "1"
    model = cm.CureModel(formula, formula, learner="auto", latency_learner="auto", random_state=0)
    model.fit(table.iloc[rows], time="time", event="event")
    return model.predict_survival(table.iloc[out], edges).to_numpy()


def on_arrays(rival):
    def predict(table, rows, out, edges):
        features = pd.get_dummies(table.drop(columns=["time", "event"]), drop_first=True)
        features, time, event = features.to_numpy(float), table["time"], table["event"]
        return rival(features[rows], time.values[rows], event.values[rows], features[out], edges)

    return predict


def held_out(table, predict):
    """The mean log score of a row, over five folds, or three on more than 2,000 rows."""
    time, event = table["time"].to_numpy(), table["event"].to_numpy()
    folds = StratifiedKFold(3 if len(table) > 2000 else 5, shuffle=True, random_state=0)
    total = 0.0
    for rows, out in folds.split(table, event):
        edges = edges_of(time[rows], event[rows])
        total += log_score(predict(table, rows, out, edges), time[out], event[out], edges).sum()
    return total / len(table)


def rivals_on(name, table, cache):
    file = cache and cache / f"{name}.json"
    if file and file.exists():
        return json.loads(file.read_text())
    models = {"Kaplan-Meier": kaplan_meier, **RIVALS}
    scores = {label: held_out(table, on_arrays(one)) for label, one in models.items()}
    if file:
        cache.mkdir(exist_ok=True)
        file.write_text(json.dumps(scores))
    return scores


def accuracy(arguments):
    for group, sets in GROUPS.items():
        ratios = []
        for name in (one for one in sets if not arguments.sets or one in arguments.sets):
            table, began = sets[name](), process_time()
            scores = rivals_on(name, table, arguments.cache)
            if not arguments.rivals_only:
                scores["curemix"] = held_out(table, learned)
                # What smoothing the baseline gains by itself.
                scores["no covariates"] = held_out(table[["time", "event"]], learned)
            floor = scores.pop("Kaplan-Meier")
            gains = {label: score - floor for label, score in scores.items()}
            ratios.append(gains.get("curemix", np.nan) / max(gains[one] for one in RIVALS))
            line = "  ".join(f"{label} {gain:.4f}" for label, gain in gains.items())
            ending = f"ratio {ratios[-1]:.2f}  ({process_time() - began:.0f} s)"
            print(f"{name:13}{len(table):6}  {line}  {ending}", flush=True)
        if ratios:
            print(f"{group}: mean ratio {np.mean(ratios):.3f}, least {min(ratios):.2f}\n")


def speed(arguments):
    """CPU seconds to fit, and the gain over Kaplan-Meier in log score on 20,000 further rows."""
    models = {"curemix": learned, "LightGBM": on_arrays(boosted_hazard)}
    for predict in models.values():  # the imports are not timed
        predict(real_sets.loan_book(300), np.arange(300), [0], np.array([5.0, 10.0]))
    for size, name in product(arguments.speed or (600, 100_000), arguments.sets or real_sets.TIMED):
        table = real_sets.TIMED[name](size + 20_000)
        rows, out = np.split(np.arange(len(table)), [size])
        time, event = table["time"].to_numpy(), table["event"].to_numpy()
        edges, line = edges_of(time[rows], event[rows]), f"{name:12}{size:7}"
        outcome = time[out], event[out], edges
        floor = log_score(on_arrays(kaplan_meier)(table, rows, out, edges), *outcome).mean()
        for label, predict in models.items():
            began = process_time()
            gain = log_score(predict(table, rows, out, edges), *outcome).mean() - floor
            line += f"  {label} {process_time() - began:6.2f} s, gain {gain:.4f}"
        print(line, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+")
    parser.add_argument("--cache", type=Path, help="keep the rivals' scores here")
    parser.add_argument("--rivals-only", action="store_true")
    parser.add_argument("--speed", nargs="*", type=int, metavar="ROWS")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", cm.CuremixWarning)
    (accuracy if arguments.speed is None else speed)(arguments)
