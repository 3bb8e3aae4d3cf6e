"""The text of a formula, expanded to its terms. The text is read, never run."""

import ast
import keyword
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from curemix.data.columns import MOST_ORDER
from curemix.errors import InputError

MOST_DEPTH = 30  # brackets within brackets
MOST_CALL_TOKENS = 200  # names, numbers and signs in one function call


_TOKEN = re.compile(
    r"""`(?:[^`]|``)*`                          # a name in back-ticks
      | [^\W\d][\w.]*                           # a bare name
      | (?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?    # a number
      | "(?:[^"\\]|\\.)*" | '(?:[^'\\]|\\.)*'   # text
      | \*\* | [<>=!]= | \S""",
    re.VERBOSE,
)
# & and | become words so that they bind less tightly than a comparison, as they do in R.
_AS_PYTHON = {"&": "and", "|": "or", "!": "not", "~": "not", "^": "**"}
_AS_PYTHON |= {"TRUE": "True", "FALSE": "False"}
_AS_PYTHON |= {word: word for word in ("and", "or", "not", "True", "False")}


class Variable(NamedTuple):
    """A column, or a function of columns: what a term multiplies together."""

    label: str
    columns: tuple[str, ...]
    call: str = ""  # formula text; empty for a bare column


Product: TypeAlias = tuple[Variable, ...]


def quote(name: str) -> str:
    """Write a column's name as formula text, in back-ticks if it needs them."""
    if re.fullmatch(r"[^\W\d]\w*", name) and name not in _AS_PYTHON and not keyword.iskeyword(name):
        return name
    return "`" + name.replace("`", "``") + "`"


@lru_cache(maxsize=32)
def parse(formula: str) -> tuple[Product, ...]:
    """Expand a formula to its terms, in the order written and without the intercept."""
    try:
        pieces = list(_pieces(formula))
        variables = list(dict.fromkeys(p for p in pieces if isinstance(p, Variable)))
        if set(pieces) <= {*variables, "+", "1"}:  # a plain sum need not wait for formulaic to load
            return tuple((variable,) for variable in variables)
        from curemix.data.formulas.expansion import expand

        numbers = {variable: number for number, variable in enumerate(variables)}
        terms = expand([numbers[p] if isinstance(p, Variable) else p for p in pieces])
    except InputError as error:
        shown = formula if len(formula) <= 100 else formula[:100] + "..."
        raise InputError(f"Cannot use the formula {shown!r}: {str(error).rstrip('.')}.") from None
    return tuple(tuple(variables[number] for number in term) for term in terms)


def columns_of(terms: Iterable[Product]) -> tuple[str, ...]:
    """The table's columns that terms read, in the order written."""
    return tuple({name: None for term in terms for variable in term for name in variable.columns})


@lru_cache(maxsize=256)
def syntax_tree(call: str) -> ast.expr:
    """Parse one function call. The tree's names are the true names of columns and functions."""
    tokens = _TOKEN.findall(call)
    if len(tokens) > MOST_CALL_TOKENS:
        raise InputError(
            f"The term {call[:40]}... has over {MOST_CALL_TOKENS} parts. Make it a column instead."
        )
    # Python would refuse some names and normalise others, so it sees only their positions.
    masked = [f"_{i}" if _is_name(t) else _AS_PYTHON.get(t, t) for i, t in enumerate(tokens)]
    try:
        tree = ast.parse(" ".join(masked), mode="eval").body
    except (SyntaxError, ValueError):
        raise InputError(f"Cannot read the term {call}. Check its signs and commas.") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = _unquote(tokens[int(node.id[1:])])
        elif isinstance(node, ast.keyword) and node.arg:
            node.arg = _unquote(tokens[int(node.arg[1:])])
        elif isinstance(node, ast.Attribute):
            raise InputError(
                f"Cannot read the term {call}: a formula has no attributes or methods."
            )
    return tree


def _is_name(token: str) -> bool:
    return token not in _AS_PYTHON and re.match(r"[^\W\d]|`.", token, re.DOTALL) is not None


def _unquote(token: str) -> str:
    return token[1:-1].replace("``", "`") if token[0] == "`" else token


def _called(tokens: list[str]) -> Variable:
    # One spelling for each call, so that log(x) and log( x ) are the same variable.
    call = " ".join(quote(_unquote(t)) if _is_name(t) else t for t in tokens)
    tree = syntax_tree(call)
    functions = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
    names = [n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and n not in functions]
    if not names:
        raise InputError(f"The term {ast.unparse(tree)} uses no column.")
    return Variable(ast.unparse(tree), tuple(dict.fromkeys(names)), call)


def _pieces(formula: str) -> Iterator[Variable | str]:
    """Yield the variables, signs and brackets, and name the first that is out of place."""
    tokens = ["", *reversed(_TOKEN.findall(formula.lstrip().removeprefix("~")))]  # "" ends it
    if tokens == [""]:
        raise InputError("it is empty; write '1' for no covariates")
    depth, sign = 0, "+"
    while sign:
        while tokens[-1] == "(":
            if (depth := depth + 1) > MOST_DEPTH:
                raise InputError(f"its brackets are over {MOST_DEPTH} deep")
            yield tokens.pop()
        yield _operand(tokens)
        yield from _power(tokens)
        while depth and tokens[-1] == ")":
            depth -= 1
            yield tokens.pop()
            yield from _power(tokens)
        if (sign := tokens.pop()) in ("+", "-", "*", "/", ":"):
            yield sign
        elif sign or depth:
            raise _unexpected(sign)


def _operand(tokens: list[str]) -> Variable | str:
    """Take a column, a whole function call or the intercept from the stack."""
    token = tokens.pop()
    if token == "1":
        return token
    if not _is_name(token):
        raise _unexpected("0" if token == "-" and tokens[-1] == "1" else token)
    if tokens[-1] != "(":
        return Variable(_unquote(token), (_unquote(token),))
    call, depth = [token, tokens.pop()], 1
    while depth:
        if not (token := tokens.pop()):
            raise _unexpected(token)
        depth += (token == "(") - (token == ")")
        call.append(token)
    return _called(call)


def _power(tokens: list[str]) -> Iterator[str]:
    if tokens[-1] in ("**", "^"):
        tokens.pop()
        if tokens[-1] not in map(str, range(1, MOST_ORDER + 1)):
            raise InputError(
                f"'**' crosses terms, and takes a whole number from 1 to {MOST_ORDER}; for a power "
                "of a column, use I(x**2)"
            )
        yield f"**{tokens.pop()}"


def _unexpected(token: str) -> InputError:
    reasons = {
        "": "it ends early; a term or a closing bracket is missing",
        "~": "give only what follows '~'; the outcome has its own arguments",
        "0": "the intercept is part of every model, so leave out '0 +' and '- 1'",
    }
    return InputError(
        reasons.get(token)
        or f"{token!r} is out of place. Join terms with '+', put arithmetic inside I(), and put "
        "a name with spaces or signs in back-ticks, as in `tumour size`"
    )
