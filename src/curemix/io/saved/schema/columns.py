"""How a table's columns become a part's standardised columns."""

from functools import partial
from typing import Any

from curemix.arrays import Floats
from curemix.data.encoding import Encoding
from curemix.data.formulas.design import Design, Term
from curemix.data.formulas.factors import Factor
from curemix.data.formulas.levels import OTHER
from curemix.data.formulas.splines import CovariateSpline, Polynomial
from curemix.io.saved.notation import Array, Either, From, Kinds, Number, Record
from curemix.io.saved.schema.rules import agree, positive

LEVEL = Either(str, bool, Number())
LEVELS = [LEVEL]
FACTOR = Record(
    Factor,
    label=str,
    call=str,
    moments=[(float, float)],
    levels=LEVELS,
    reference=int,
    curve=Either(
        None,
        Kinds(
            spline=Record(CovariateSpline, knots=[float], degree=int, natural=bool),
            polynomial=Record(Polynomial, centres=[float], norms=[float]),
        ),
    ),
    two_values=From("pair", Either((), (float, float))),
    pooled=[float],
)
TERM = Record(
    Term, label=str, inputs=From("columns", [str]), positions=[int], blocks=[[(int, bool)]]
)


def _encoding(part: str, centre: Floats, scale: Floats, **fields: Any) -> Encoding:
    design = Design(part=part, **fields)
    positions = [at for term in design.terms for at in term.positions]
    agree(positions == [*range(len(scale))] and len(design.names) == len(scale), "the columns")
    inputs = {name for term in design.terms for name in term.columns}
    agree(sorted(inputs) == sorted(design.columns), "the inputs")
    agree(all(all(term.blocks) for term in design.terms), "the terms")
    categories = dict(design.categories)
    for factor in design.factors:
        agree(factor.reference < max(len(factor.levels), 1), "the levels")
        pools = design.pools or factor.pooled
        agree(len(factor.pooled) == (len(factor.levels) if pools else 0), "the levels")
        if (column := factor.column) in categories:
            agree(factor.levels == categories[column], "the levels")
        elif column is not None and factor.levels:  # then it is a number, in C()
            agree(factor.call and str not in map(type, {*factor.levels} - {OTHER}), "the levels")
    return Encoding(design, centre, scale)


def part_record(name: str, predictor: Any) -> Record:
    covariates = Record(
        Encoding,
        lambda encoding: vars(encoding.design),
        partial(_encoding, name),
        formula=str,
        inputs=From("columns", [str]),
        categories=[(str, LEVELS)],
        fills=[(str, LEVEL)],
        indicators=[[str]],
        pools=bool,
        factors=[FACTOR],
        terms=[TERM],
        names=[str],
        centre=Array("columns"),
        scale=Array("columns", rule=positive),
    )
    return Record(name={name}, covariates=covariates, predictor=predictor)
