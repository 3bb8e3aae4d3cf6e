"""Data that ship with curemix. NOTICE, in this folder, has their credit and licence."""

from pathlib import Path

import numpy as np
import pandas as pd

_FOLDER = Path(__file__).parent
# The first level of each is the reference in a model.
_COLON_LEVELS = {
    "treatment": ["observation", "levamisole", "levamisole+5FU"],
    "sex": ["female", "male"],
    "differentiation": ["well", "moderate", "poor"],
    "extent": ["submucosa", "muscle", "serosa", "contiguous"],
}


def load_colon() -> pd.DataFrame:
    """Load recurrence in a trial of chemotherapy after surgery for colon cancer.

    The 929 patients are those of ``colon`` in R's survival package (Terry M. Therneau;
    LGPL >= 2), from the trial of Laurie et al. (1989) and Moertel et al. (1990).

    Returns
    -------
    pandas.DataFrame
        - ``id``: the patient.
        - ``years``, ``relapse``: time to recurrence (1) or to censoring (0).
        - ``treatment``: observation (the reference), levamisole, or levamisole+5FU.
        - ``age`` in years, and ``sex``.
        - ``nodes``: lymph nodes with cancer; missing for 18.
        - ``differentiation`` of the tumour: well, moderate or poor; missing for 23.
        - ``extent`` of local spread: submucosa, muscle, serosa or contiguous structures.
        - ``obstruction``, ``perforation``: 1 if the colon was obstructed, or perforated.
        - ``adherence``: 1 if the tumour adhered to nearby organs.
        - ``late_registration``: 1 if the time from surgery to registration was long.
        - ``over_4_nodes``: 1 for more than four nodes. It disagrees with ``nodes`` for a few
          patients, as it does in the source.
    """
    kinds = {name: pd.CategoricalDtype(levels) for name, levels in _COLON_LEVELS.items()}
    colon = pd.read_csv(_FOLDER / "colon.csv", dtype=kinds)
    colon.insert(1, "years", colon.pop("days") / 365.25)
    return colon


def load_colon_deaths() -> pd.DataFrame:
    """Load deaths from any cause in the trial of `load_colon`.

    Its patients were in the United States, and entered in the mid-1980s.

    Returns
    -------
    pandas.DataFrame
        As `load_colon`, but ``years`` is the time to death, and ``died`` replaces ``relapse``.
    """
    deaths = pd.read_csv(_FOLDER / "colon_deaths.csv")
    colon = load_colon().rename(columns={"relapse": "died"})
    return colon.assign(years=deaths["days"] / 365.25, died=deaths["died"])


def load_us_rates() -> pd.DataFrame:
    """Load the death rates of the United States from 1940 to 2014, for `curemix.LifeTable`.

    They are ``survexp.us`` in R's survival package (LGPL >= 2), from the National Center for
    Health Statistics.

    Returns
    -------
    pandas.DataFrame
        ``hazard`` a year, by ``age`` (0 to 109), ``sex`` and ``year``.
    """
    wide = pd.read_csv(_FOLDER / "us_rates.csv")
    long = wide.melt(["sex", "year"], var_name="age", value_name="hazard").astype({"age": int})
    return long[["age", "sex", "year", "hazard"]]


def make_loans(n: int = 3000, *, monthly: bool = False, random_state: int = 0) -> pd.DataFrame:
    """Simulate a book of loans that were opened over six years, as it stands on 1 January 2025.

    15% of grade A and 40% of grade B are prone to default, at a Weibull time of shape 1.5 and scale
    14 months. Any loan may be prepaid first, at a rate of 1% a month.

    Returns
    -------
    pandas.DataFrame
        Each ``loan``, the date that it was ``opened``, its ``grade`` and ``balance``, and its
        ``status`` after so many ``months``: open, default or prepaid.

        With ``monthly``, a row ``from_month`` ``to_month`` for each month of each loan, with the
        ``unemployment`` then. Each point over 5 multiplies the hazard of default by 1.35. A third
        of these loans were bought at six months old, and have no rows before that.
    """
    rng, months = np.random.default_rng(random_state), np.arange(72)
    grade, first = rng.choice(["A", "B"], n), rng.choice(months, n)
    unemployment = np.round(5 + 1.5 * monthly * np.sin((first[:, None] + months) / 9), 1)
    hazards = np.diff((np.arange(73) / 14) ** 1.5) * 1.35 ** (unemployment - 5)
    left = rng.exponential(size=(n, 1)) - hazards.cumsum(axis=1) + hazards
    default = np.clip(left / hazards, 0, 1).sum(axis=1)
    default[rng.random(n) > np.where(grade == "A", 0.15, 0.40)] = np.inf
    ends = pd.DataFrame({"open": 72.0 - first, "default": default})
    ends["prepaid"] = rng.exponential(100, n)
    opened = pd.date_range("2019-01-01", periods=72, freq="MS")[first]
    book = pd.DataFrame({"loan": np.arange(n), "opened": opened, "grade": grade})
    book["balance"] = 500 * rng.integers(2, 60, n)
    last, status = ends.min(axis="columns").to_numpy(), ends.idxmin(axis="columns").to_numpy()
    if not monthly:
        return book.assign(months=last, status=status)
    loan, start = np.nonzero((months >= rng.choice([0, 0, 6], (n, 1))) & (months < last[:, None]))
    stop = np.minimum(start + 1, last[loan])
    rows = book.iloc[loan].assign(from_month=start, to_month=stop)
    rows["unemployment"] = unemployment[loan, start]
    rows["status"] = np.where(stop == last[loan], status[loan], "open")
    return rows.reset_index(drop=True)


def make_registry(n: int = 9000, *, random_state: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Simulate a cancer registry and its life table: diagnoses of the 1990s, followed to 2005.

    At any age and in either region, the cured are 70%, 50% and 12% of the localised, regional and
    distant cancers of the colon, which is 44% of all. For the ovary they are 0.75 times that, and
    for the stomach half. The rest die of it at a Weibull time of shape 1.2 and scale 1.5 years.
    Other deaths come at 1.3 times the United States' rates in the north, and 0.7 in the south.

    Returns
    -------
    patients : pandas.DataFrame
        ``site``, ``stage``, ``region``, ``sex``, ``age``, the date ``diagnosed``, and whether the
        patient ``died`` after so many ``years``.
    rates : pandas.DataFrame
        As `load_us_rates`, for each ``region``.
    """
    rng, us = np.random.default_rng(random_state), load_us_rates().query("1990 <= year < 2005")
    sites, regions = {"colon": 1, "ovary": 0.75, "stomach": 0.5}, {"north": 1.3, "south": 0.7}
    stages = {"localised": 0.70, "regional": 0.50, "distant": 0.12}
    levels = {"site": sites, "stage": stages, "region": regions, "sex": ["female", "male"]}
    rows = pd.DataFrame({name: rng.choice(list(own), n) for name, own in levels.items()})
    rows["sex"] = rows["sex"].mask(rows["site"] == "ovary", "female")
    rows["age"], start = rng.triangular(25, 72, 90, n).round(1), rng.integers(3652, size=n)
    rows["diagnosed"] = pd.Timestamp("1990-01-01") + pd.to_timedelta(start, "D")
    is_cured = rng.random(n) < rows["site"].map(sites) * rows["stage"].map(stages)
    years = np.where(is_cured, np.inf, 1.5 * rng.weibull(1.2, n))
    hazards = us.sort_values(["sex", "year", "age"])["hazard"].to_numpy().reshape(2, 15, -1)
    is_male, ratio = (rows["sex"] == "male").to_numpy(int), rows["region"].map(regions).to_numpy()
    for month in np.arange(180) / 12:
        year, age = (np.asarray(one + month + 1 / 24, int) for one in (start / 365.25, rows["age"]))
        wait = rng.exponential(1 / (ratio * hazards[is_male, year.clip(max=14), age]))
        years = np.where(wait < 1 / 12, np.minimum(years, month + wait), years)
    end = 15 - start / 365.25
    tables = (us.assign(hazard=k * us["hazard"], region=name) for name, k in regions.items())
    rows = rows.assign(years=np.minimum(years, end), died=years < end)
    return rows, pd.concat(tables, ignore_index=True)
