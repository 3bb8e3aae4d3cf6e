"""Reading a life table, in the layouts that they are published in."""

import os
import re
from collections.abc import Mapping, Sequence
from datetime import date
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from curemix.arrays import Floats, Ints
from curemix.data import life_table
from curemix.data.columns import as_frame, as_numbers, distinct_text, match_column, refuse_cells
from curemix.data.files.reading import read_table
from curemix.data.life_table import LATEST_YEAR, OLDEST_AGE, MatchedTable, Rates, is_sex, sex_key
from curemix.data.outcome_columns import as_values
from curemix.errors import InputError, listing, look_up, notify, prefixed

# What a column holds, by its name in lower case without spaces or signs.
_VALUE_KINDS = dict.fromkeys(("hazard", "rate", "mx", "nmx"), "hazard") | {"qx": "qx", "nqx": "qx"}
_KEY_NAMES = dict.fromkeys(("age", "ageyears", "agegroup", "x"), "age")
_KEY_NAMES |= {"sex": "sex", "gender": "sex", "year": "year"}
_BAND = r"(\d+)(?:\.0)?(?: ?(?:[-–]|to) ?(\d+))?(?: years?)?(\+| and over| and older)?(?: years)?"
# From this age a small country's table may run out of people. A rate that is missing or 0 there is
# replaced by that of the age before.
SPARSE_LIFE_TABLE_AGE = 80
# A life table whose rates stop rising before this age brings a warning, since a constant rate from
# then on leaves too many alive.
LEAST_FINAL_LIFE_TABLE_AGE = 90
# No yearly death rate is higher, even at 110, so a larger figure is per 1,000 or is no rate.
HIGHEST_DEATH_RATE = 20.0
# The ages at which a life table's rates are checked for their unit. Populations differ least there.
RATE_CHECK_AGES = (60, 79)
# At those ages every population's yearly rate is well within these, and a monthly one is not.
PLAUSIBLE_DEATH_RATES = (0.003, 0.5)

# Long tables, each with the kind of its values if a name says it.
_Parts = list[tuple[pd.DataFrame, str | None]]


class LifeTable:
    """The general population's death rates, by age and perhaps by sex and calendar year.

    A rate holds through a completed year of age and a calendar year. The last age and year go on.

    Parameters
    ----------
    rates : DataFrame or path
        Long: the columns ``age``, and ``hazard`` (a year; or ``mx``) or ``qx``; ``sex`` and
        ``year`` are optional. Wide: columns for each sex, year or age in place of those. Or a
        period file of the Human Mortality Database. Ages and years may be bands, such as ``1-4``.
        Further columns may divide it, as by region: see ``on`` in `match`.
    values : {"hazard", "qx"}, optional
        What a wide table holds, unless its columns say so, as ``male_qx`` does.
    sheet : str or int, optional
        A workbook's sheet, by name or by number from 1.

    Examples
    --------
    >>> import curemix as cm
    >>> table = cm.LifeTable(cm.datasets.load_us_rates())
    >>> background = table.match(age="age", sex="sex", year=1985)
    >>> background.expected_survival({"age": 60, "sex": "female"}, 10).round(2).iloc[0, 0].item()
    0.88
    """

    def __init__(
        self, rates: Any, values: str | None = None, *, sheet: str | int | None = None
    ) -> None:
        kind = None if values is None else look_up("kind of values", values, _VALUE_KINDS)
        with prefixed("In the life table:"):
            if isinstance(rates, str | os.PathLike):
                rates, titled = read_table(rates, sheet=sheet), _kind_in_title(Path(rates))
                kind = kind or titled
            elif sheet is not None:
                raise InputError("sheet= is for the path of a workbook.")
            frame = as_frame(rates)
            self._frame = frame.reset_index(drop=not any(frame.index.names))
            self._long, self._kind = _long(self._frame, kind)
            # Rates that repeat may be those of several populations, which `match` tells apart.
            repeats = self._long.drop(columns="value").duplicated().any()
            has_more = self._frame.shape != self._long.shape
            self.rates = None if repeats and has_more else _rates(self._long, self._kind)

    def __repr__(self) -> str:
        return f"<LifeTable: {self.rates or 'several populations'}>"

    def match(
        self,
        *,
        age: str | float,
        sex: str | Mapping[Any, float] | None = None,
        year: str | float | date | None = None,
        unit: str | None = None,
        smr: str | float = 1.0,
        on: str | Sequence[str] = (),
    ) -> MatchedTable:
        """Say who the subjects are at time 0, for ``fit(background=)``.

        Parameters
        ----------
        age : str or float
            In years: a column, or one age for everyone, such as the mean.
        sex : str or dict, optional
            A column, one sex for everyone, or shares such as ``{"male": 0.8, "female": 0.2}``.
        year : str, float or date, optional
            A column of years or dates, or one for everyone. 1985 is the start of that year.
        unit : str, optional
            Of the times, such as ``"months"``. By default a fit takes its outcome's unit, and
            a table that is used by itself takes years.
        smr : float or str
            The standardised mortality ratio of the cured, which multiplies every rate. A column
            gives each subject their own.
        on : list of str, optional
            Further columns that divide the table, such as region or deprivation. The subjects
            have columns of the same names.

        Returns
        -------
        MatchedTable
            Its ``expected_survival(subjects, times)`` and ``expected_hazard`` show the match.
        """
        if not isinstance(smr, str) and (smr := _number("smr", smr)) <= 0:
            raise InputError(f"smr must be above 0, not {smr!r}.")
        age = age if isinstance(age, str) else _number("age", age)
        with prefixed("In the life table:"):
            rates = self._divided(tuple(map(str, as_values(on or None))))
        sex_of, year_of = self._sex(rates.sexes, sex), self._year(rates, year)
        matched = MatchedTable(rates, age, sex_of, year_of, unit, smr)
        matched.peers(pd.DataFrame(columns=matched.columns, dtype=float))
        return matched

    def _divided(self, on: tuple[str, ...]) -> Rates:
        if not on:
            return self.rates or _rates(self._long, self._kind)
        own = self._frame[[match_column(name, self._frame.columns) for name in on]]
        labels = life_table.populations_of(own)
        refuse_cells(labels, labels.isna().to_numpy(), "a label in every row")
        return _rates(self._long.assign(population=labels), self._kind, on)

    def _sex(self, sexes: tuple[str, ...], sex: Any) -> str | tuple[tuple[str, float], ...]:
        if not sexes:
            if sex is not None:
                notify("The life table is not by sex, so men and women are given the same rates.")
            return ()
        if sex is None and (len(sexes) == 1 or "total" in sexes):
            sex = {"total" if "total" in sexes else sexes[0]: 1}
        if isinstance(sex, str) and (not is_sex(sex) or sex_key(sex) in sexes):
            return sex
        sex = {sex: 1} if isinstance(sex, str) else sex
        if not isinstance(sex, Mapping):
            raise InputError(
                f"The life table has {listing(sexes)}, so give sex= as one of those, a column of "
                f"them, or the share of each; not {sex!r:.60}."
            )
        shares = tuple((sex_key(name), _number("A share", part)) for name, part in sex.items())
        for name in {name for name, _ in shares} - set(sexes):
            raise InputError(f"The life table has no sex {name!r}. It has {listing(sexes)}.")
        parts = np.array([part for _, part in shares])
        if (parts < 0).any() or abs(parts.sum() - 1) > 1e-6:
            raise InputError(f"The shares of the sexes must add up to 1, not {dict(sex)}.")
        return tuple(sorted((name, part / float(parts.sum())) for name, part in shares if part))

    def _year(self, rates: Rates, year: Any) -> str | float:
        if rates.first_year is None:
            return 0.0
        if year is None:
            raise InputError(
                f"The life table is by calendar year ({rates}), so give year=: a column of "
                "years or dates, or the year in which follow-up starts."
            )
        if isinstance(year, date) or re.fullmatch(r"\d{4}-\d\d-\d\d", str(year)):
            return float(life_table.decimal_years(pd.Series([str(year)], name="year"))[0])
        return year if isinstance(year, str) else _number("year", year)


def _number(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not np.isfinite(float(value)):
        raise InputError(f"{name} must be a number, not {value!r:.60}.")
    return float(value)


def _kind_in_title(path: Path) -> str | None:
    """The Human Mortality Database says only in a file's title what its columns hold."""
    with path.expanduser().open(encoding="ascii", errors="replace") as file:
        title = file.read(200).casefold()
    if re.search(r"cohort\W+\d+x\d", title):
        raise InputError("Its years are those of birth. Use the period table, by calendar year.")
    return "hazard" if re.search(r"death\W+rates\W+(period\W+)?\d+x\d", title) else None


def _long(frame: pd.DataFrame, kind: str | None) -> tuple[pd.DataFrame, str]:
    """The columns age, value, and any sex and year; and the kind of the values."""
    words = {name: re.findall(r"[^\W_]+", str(name).casefold()) for name in frame.columns}
    plain = {name: "".join(parts) for name, parts in words.items()}
    found = _named(frame, plain, kind) or _by_sex(frame, words, kind) or _by_number(frame, plain)
    if not found:
        raise InputError(
            "It needs the columns age, and hazard (a year) or qx, or else a column for each sex, "
            f"year or age. It has {listing(frame.columns)}."
        )
    long, kinds = pd.concat(part for part, _ in found), {said or kind for _, said in found}
    if kinds == {None} and long["value"].max() > 1:
        return long, "hazard"
    if len(kinds) > 1 or (kind := kinds.pop()) is None:
        raise InputError(
            "Nothing says whether all its values are yearly rates or probabilities of death. Give "
            "values='hazard' or values='qx'."
        )
    return long, kind


def _keys(frame: pd.DataFrame, plain: dict[str, str]) -> "dict[str, pd.Series[Any]]":
    names = {word: name for name, word in plain.items()}
    return {key: frame[names[word]] for word, key in reversed(_KEY_NAMES.items()) if word in names}


def _named(frame: pd.DataFrame, plain: dict[str, str], kind: str | None) -> _Parts:
    """The long layout: one column whose ``plain`` name says that it holds the values."""
    keys, found = _keys(frame, plain), {}
    wanted = [word for word, holds in _VALUE_KINDS.items() if kind in (None, holds)]
    for word in (*wanted, "value"):
        # A reader numbers a repeated header, as qx.1.
        alike = [name for name in plain if re.fullmatch(rf"{word}\d?", plain[name])]
        if len(alike) > 1:
            raise InputError(
                f"It has several columns of rates, {listing(alike)}. If the sexes stand side by "
                f"side, name them male_{word} and female_{word}."
            )
        if alike and "age" in keys:
            found[word] = frame[alike[0]]
    # In an actuarial table M(x) is a commutation function, which runs to thousands, and not a rate.
    usable = (word for word in found if not (as_numbers(found[word]) > HIGHEST_DEATH_RATE).any())
    if not (word := next(usable, next(iter(found), ""))):
        return []
    return [(pd.DataFrame({**keys, "value": as_numbers(found[word])}), _VALUE_KINDS.get(word))]


def _by_sex(frame: pd.DataFrame, words: dict[str, list[str]], kind: str | None) -> _Parts:
    """The sexes side by side: each has its own columns, and those of no sex."""
    own: dict[str, dict[str, str]] = {"": {}}
    for name, parts in words.items():
        sex = next(filter(is_sex, parts), "")
        rest = "".join(one for one in parts if one != sex)
        said = next((one for one in parts if one in _VALUE_KINDS), rest or "value")
        own.setdefault(sex, {})[name] = said if sex else rest
    if "sex" in _keys(frame, common := own.pop("")):
        return []
    found = ((sex, *part) for sex in own for part in _named(frame, common | own[sex], kind))
    return [(long.assign(sex=sex), said) for sex, long, said in found]


def _by_number(frame: pd.DataFrame, plain: dict[str, str]) -> _Parts:
    """A column for each year, or else for each age."""
    keys = _keys(frame, plain)
    key = "year" if "age" in keys else "age"
    names = [name for name in plain if re.fullmatch(_BAND, name) and key not in keys]
    return [(pd.DataFrame({**keys, key: n, "value": as_numbers(frame[n])}), None) for n in names]


def _rates(long: pd.DataFrame, kind: str, on: tuple[str, ...] = ()) -> Rates:
    """Lay a long table out by population, sex, year and single year of age, and check it."""
    if long.empty:
        raise InputError("There are no rows.")
    # The rate of an open band, such as 85+, is the mean over the rest of life. Its qx is just 1.
    is_open = kind == "hazard" and _labels(long["age"])[2].notna().any()
    long = long.assign(value=_hazards(long, kind))
    for key, most in (("age", OLDEST_AGE + 25), ("year", LATEST_YEAR)):
        if key in long:
            first, width = _bands(long[key], most)
            long = long.assign(**{key: first}).iloc[np.arange(len(long)).repeat(width)]
            long[key] += np.arange(len(long)) - (np.cumsum(width) - width).repeat(width)
    if "year" in long:
        # Some tables list the years of a war, with no rates.
        known = long.groupby("year")["value"].max() > 0
        if (blank := known.index[~known].max()) < known.index[-2:].min():
            notify(f"The life table has no rates for {blank}, so it is used from {blank + 1}.")
            long = long[long["year"] > blank].copy()
    if "sex" in long:
        codes, text = distinct_text(long["sex"])
        long["sex"] = np.array([sex_key(one) for one in text])[codes]
    keys = [key for key in ("population", "sex", "year", "age") if key in long]
    values = long.set_index(keys)["value"]
    if values.index.has_duplicates:
        repeated = _cell(keys, values.index[values.index.duplicated()])
        raise InputError(
            f"There is more than one rate for {repeated}. Name the columns sex and year if it has "
            "them, and say with on= what else divides it, such as a column of regions."
        )
    axes: dict[str, Any] = {key: tuple(sorted(map(str, long[key].unique()))) for key in keys}
    axes |= {key: range(long[key].min(), long[key].max() + 1) for key in {"year", "age"} & {*keys}}
    cells = pd.MultiIndex.from_product([axes[key] for key in keys])
    values = values.reindex(cells if len(keys) > 1 else axes["age"])
    ages = np.array(axes["age"])
    hazards, oldest = _closed(values.to_numpy().reshape(-1, len(ages)), ages)
    if (gaps := ~np.isfinite(hazards).ravel()).any():
        raise InputError(
            f"There is a gap: no rate for {_cell(keys, cells[gaps])}. Give every single year, or "
            "name the bands, such as 60-64."
        )
    _check_size(hazards, ages)
    # The last year's rates go on for ever, so that is where an early end matters.
    years = axes.get("year", ())
    last = oldest.reshape(-1, len(years) or 1)[:, -1].min()
    if last < (SPARSE_LIFE_TABLE_AGE if is_open else LEAST_FINAL_LIFE_TABLE_AGE):
        notify(
            f"The life table's rates stop rising at age {last}, so it overstates survival at older "
            "ages. Extend it, or end it with the death rate of an open band, such as 85+."
        )
    # One year's table serves every year, as the last one does.
    first_year = years[0] if len(years) > 1 else None
    hazards = hazards.reshape(-1, len(years) or 1, len(ages))
    sexes, populations = axes.get("sex", ()), axes.get("population", ())
    return Rates(hazards, sexes, first_year, axes["age"][0], on, populations)


def _hazards(long: pd.DataFrame, kind: str) -> Floats:
    values = long["value"].to_numpy(dtype=float)
    if (wrong := (values < 0) | (values > (1 if kind == "qx" else HIGHEST_DEATH_RATE))).any():
        what = "a probability" if kind == "qx" else "a rate per person and year"
        raise InputError(
            f"At age {long['age'].iloc[wrong.argmax()]}, {values[wrong][0]:g} is not {what}. "
            "Divide a figure per 1,000 or per 100,000 by that number."
        )
    if kind == "hazard":
        return values
    with np.errstate(divide="ignore"):
        return np.asarray(-np.log1p(-values) / _bands(long["age"], OLDEST_AGE + 25)[1])


def _labels(column: "pd.Series[Any]") -> pd.DataFrame:
    """Each row's first year, any last one, and any mark of an open band."""
    codes, text = distinct_text(column)
    text = text.str.casefold().str.replace(r"^(?:< ?|under )1\b", "0", regex=True)
    return text.str.extract(f"^{_BAND}$").iloc[codes]


def _bands(column: "pd.Series[Any]", most: int) -> tuple[Any, Any]:
    """The first year of each row's band, and how many it has."""
    ends = _labels(column)[[0, 1]].to_numpy(dtype=object, na_value=np.nan).astype(float)
    first, last = ends[:, 0], ends[:, 1]
    # Where bands share their ends, as 0-1 and 1-2 do, each stops short of the next.
    last = last - np.isin(last[first < last], first).any()
    last = np.where(np.isnan(last), first, last)
    wrong, remedy = ~((first <= last) & (last <= most)), "If it is in days, divide by 365.25."
    refuse_cells(column, wrong, "whole years, or bands such as 60-64", remedy)
    return first.astype(int), (last - first + 1).astype(int)


def _closed(hazards: Floats, ages: Ints) -> tuple[Floats, Ints]:
    """Carry a rate on over a closing qx of 1, and over old ages where nobody was seen.

    Also gives each row's oldest age with a rate of its own.
    """
    certain = np.logical_and.accumulate(np.isinf(hazards)[:, ::-1], axis=1)[:, ::-1]
    unseen = certain | (~((hazards > 0) & np.isfinite(hazards)) & (ages >= SPARSE_LIFE_TABLE_AGE))
    last_seen = np.maximum.accumulate(np.where(unseen, 0, np.arange(len(ages))), axis=1)
    return np.take_along_axis(hazards, last_seen, axis=1), ages[last_seen[:, -1]]


def _check_size(hazards: Floats, ages: Ints) -> None:
    """Refuse rates that no population has. Nearly constant ones are hypothetical, and pass."""
    if hazards.max() <= 3 * hazards.min():
        return
    if ages[-1] >= LEAST_FINAL_LIFE_TABLE_AGE and not hazards[:, -1].all():
        raise InputError(
            "Its last rates are 0, so the oldest would never die. Leave out the ages with no rate."
        )
    (youngest, oldest), (least, most) = RATE_CHECK_AGES, PLAUSIBLE_DEATH_RATES
    usual = hazards[:, (youngest <= ages) & (ages <= oldest)]
    if usual.size and not least <= (rate := usual.mean()) <= most:
        advice = (
            "They must be yearly: multiply a daily rate by 365.25, or a monthly one by 12."
            if rate < least
            else "Give rates or probabilities of death, not of survival; divide per cent by 100."
        )
        raise InputError(
            f"From age {youngest} to {oldest} its death rates come to {rate:.2g} a year, where a "
            f"population has about 0.02. {advice}"
        )


def _cell(keys: list[str], cells: "pd.Index[Any]") -> str:
    return ", ".join(f"{key} {one}" for key, one in zip(keys, np.ravel(cells[0]), strict=True))
