"""The term ``strata(x)`` of a latency formula."""

import ast
from collections.abc import Sequence

import pandas as pd

from curemix.arrays import Floats
from curemix.data.formulas.levels import POOLED, Level, encode
from curemix.data.formulas.parsing import Variable, parse, quote, syntax_tree
from curemix.errors import InputError, listing

# The part whose columns say which stratum a row is in.
STRATA = "strata"


def split_strata(formula: str | Sequence[str]) -> tuple[str | Sequence[str], str | None]:
    """The formula without that term, and the column that it names."""
    if not isinstance(formula, str):
        return formula, None
    terms = parse(formula)
    marked = [term for term in terms if any(map(_is_strata, term))]
    if not marked:
        return formula, None
    if any(len(term) > 1 for term in marked):
        raise InputError(
            "strata() is a term of its own. For an effect that differs between the strata, write "
            "'x + x:C(centre) + strata(centre)'."
        )
    match [syntax_tree(term[0].call) for term in marked]:
        case [ast.Call(args=[ast.Name(id=column)], keywords=[])]:
            rest = [term for term in terms if term not in marked]
        case _:
            raise InputError(
                "strata() comes once, and takes one column. For several, make a column of their "
                "combinations."
            )
    if any({one.columns for one in term} == {(column,)} for term in rest):
        raise InputError(
            f"Each level of {column!r} has its own baseline, so it has no hazard ratio as well. "
            "Keep only its strata() term in the latency."
        )
    written = (":".join(one.call or quote(one.label) for one in term) for term in rest)
    return " + ".join(written) or "1", column


def refuse_new_strata(
    name: str, values: pd.Series | Floats, rows: pd.Index, levels: tuple[Level, ...]
) -> None:
    """A new stratum has no baseline, and none can be pooled for it."""
    new = encode(name, values, levels, rows, pool=True).codes == POOLED
    if new.any():
        unseen = pd.Series(values)[new].unique().tolist()
        raise InputError(
            f"strata({name}) has no baseline for {listing(unseen)}, which "
            f"the training data did not have (first in row {rows[int(new.argmax())]}). "
            f"The strata are {listing(levels, 15)}. Recode it as one of those."
        )


def _is_strata(variable: Variable) -> bool:
    return bool(variable.call) and variable.label.startswith("strata(")
