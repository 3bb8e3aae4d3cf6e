"""The flags that choose a life table, and match it to the subjects."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import curemix as cm
from curemix.cli.options import number_or_column, pairs_in
from curemix.errors import InputError
from curemix.options import column, option


@dataclass
class LifeTableOptions:
    life_table: str | None = option("FILE", "The general population's death rates; us is built in.")
    life_table_values: str | None = option("NAME", "What a wide life table holds: hazard or qx.")
    life_table_sheet: str | None = option("NAME", "The life table's sheet.")
    age: str | None = column("For the life table: age at time 0, or the cohort's mean.")
    sex: str | None = column("For the life table; or male, or male=0.8,female=0.2.")
    year: str | None = column("For the life table: year or date of time 0, or one for all.")
    smr: float | None = option("RATIO", "Multiplies the life table's rates.")

    def matched(self, columns: Collection[str], unit: str | None) -> Any:
        """The table, matched by the data's columns; None if none was asked for."""
        if self.life_table is None:
            for name in (name for name, value in vars(self).items() if value is not None):
                raise InputError(f"--{name.replace('_', '-')} is for --life-table.")
            return None
        if self.age is None:
            raise InputError("--life-table needs --age: a column, or the cohort's mean age.")
        rates = cm.datasets.load_us_rates() if self.life_table == "us" else self.life_table
        try:
            table = cm.LifeTable(rates, self.life_table_values, sheet=self.life_table_sheet)
        except InputError as error:
            # The advice must not name --sheet, which is that of the data file.
            raise InputError(re.sub(r"\b(sheet|values)=", r"life_table_\1=", str(error))) from None
        return table.match(
            age=_source(self.age, columns),
            sex=_sex(self.sex, columns),
            year=_source(self.year, columns),
            unit=unit,
            smr=1.0 if self.smr is None else self.smr,
        )


def _source(typed: str | None, columns: Collection[str]) -> Any:
    """A number or a date for everyone, or else a column."""
    if typed is None or typed in columns or re.fullmatch(r"\d{4}-\d\d-\d\d", typed):
        return typed
    return number_or_column(typed, columns)


def _sex(typed: str | None, columns: Collection[str]) -> Any:
    """Shares, one sex for everyone, or a column."""
    from curemix.data.life_table import is_sex

    if typed and "=" in typed:
        return pairs_in(typed, float, "--sex takes shares as in male=0.8,female=0.2")
    return typed if is_sex(typed) else _source(typed, columns)
