"""The text of a formula, expanded to its terms. The text is read, never run."""

import ast
import keyword
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from curemix.errors import InputError

MAX_EXPANSION = 100_000  # products formed by : * / and ** in one formula
MAX_ORDER = 8  # variables in one interaction
MAX_DEPTH = 30  # brackets within brackets
MAX_CALL_TOKENS = 200  # names, numbers and signs in one function call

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
_Terms: TypeAlias = dict[frozenset[Variable], Product]  # an ordered set, in which a:b is b:a


def quote(name: str) -> str:
    """Write a column's name as formula text, in back-ticks if it needs them."""
    if re.fullmatch(r"[^\W\d]\w*", name) and name not in _AS_PYTHON and not keyword.iskeyword(name):
        return name
    return "`" + name.replace("`", "``") + "`"


@lru_cache(maxsize=32)
def parse(formula: str) -> tuple[Product, ...]:
    """Expand a formula to its terms, in the order written and without the intercept."""
    return _Parser(formula).read()


@lru_cache(maxsize=256)
def syntax_tree(call: str) -> ast.expr:
    """Parse one function call. The tree's names are the true names of columns and functions."""
    tokens = _TOKEN.findall(call)
    if len(tokens) > MAX_CALL_TOKENS:
        raise InputError(
            f"The term {call[:40]}... has over {MAX_CALL_TOKENS} parts. Make it a column instead."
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


class _Parser:
    """Recursive descent. From the loosest: + and -, then * and /, then :, then **."""

    def __init__(self, formula: str) -> None:
        self.shown = repr(formula if len(formula) <= 100 else formula[:100] + "...")
        self.tokens = ["", *reversed(_TOKEN.findall(formula))]  # a stack; "" marks the end
        self.depth = 0
        self.products = 0

    def read(self) -> tuple[Product, ...]:
        self.accept("~")
        if self.tokens == [""]:
            raise self.error("it is empty; write '1' for no covariates")
        terms = self.sum()
        if self.tokens[-1]:
            raise self.unexpected(self.tokens[-1])
        return tuple(term for term in terms.values() if term)

    def accept(self, *signs: str) -> str:
        return self.tokens.pop() if self.tokens[-1] in signs else ""

    def sum(self) -> _Terms:
        terms = {} if self.tokens[-1] == "-" else self.product()
        while sign := self.accept("+", "-"):
            others = self.product()
            if sign == "+":
                self.add(terms, others.values())
                continue
            if frozenset() in others:
                raise self.unexpected("0")
            if not any(key in terms for key in others):
                raise self.error("'-' removes a term that is not there; to subtract, use I(a - b)")
            for key in others:
                terms.pop(key, None)
        return terms

    def product(self) -> _Terms:
        terms = self.interaction()
        while sign := self.accept("*", "/"):
            others = self.interaction()
            if frozenset() in terms or frozenset() in others:
                raise self.error("arithmetic goes inside I(), as in I(1 / x)")
            if sign == "*":
                self.add(terms, [*others.values(), *self.cross(terms, others).values()])
            else:
                outer = tuple(dict.fromkeys(v for term in terms.values() for v in term))
                self.add(terms, self.cross({frozenset(outer): outer}, others).values())
        return terms

    def interaction(self) -> _Terms:
        terms = self.power()
        while self.accept(":"):
            terms = self.cross(terms, self.power())
        return terms

    def power(self) -> _Terms:
        base = terms = self.operand()
        if self.accept("**", "^"):
            if len(base) == 1:
                raise self.error("'**' crosses terms; for a power of a column, use I(x**2)")
            order = self.accept(*map(str, range(1, MAX_ORDER + 1)))
            if not order:
                raise self.error(f"'**' takes a whole number from 1 to {MAX_ORDER}")
            for _ in range(int(order) - 1):
                terms = self.add(dict(terms), self.cross(terms, base).values())
        return terms

    def operand(self) -> _Terms:
        token = self.tokens.pop()
        if token == "1":
            return {frozenset(): ()}
        if token == "(":
            self.depth += 1
            if self.depth > MAX_DEPTH:
                raise self.error(f"its brackets are over {MAX_DEPTH} deep")
            terms = self.sum()
            if not self.accept(")"):
                raise self.unexpected(self.tokens[-1])
            self.depth -= 1
            return terms
        if not _is_name(token):
            raise self.unexpected(token)
        name = _unquote(token)
        variable = self.call(token) if self.accept("(") else Variable(name, (name,))
        return {frozenset([variable]): (variable,)}

    def call(self, function: str) -> Variable:
        tokens, depth = [function, "("], 1
        while depth:
            token = self.tokens.pop()
            if not token:
                raise self.unexpected(token)
            depth += (token == "(") - (token == ")")
            tokens.append(token)
        return _called(tokens)

    def cross(self, left: _Terms, right: _Terms) -> _Terms:
        self.products += len(left) * len(right)
        if self.products > MAX_EXPANSION:
            raise self.error(f"its expansion takes over {MAX_EXPANSION:,} products")
        pairs = [tuple(dict.fromkeys(a + b)) for a in left.values() for b in right.values()]
        if any(len(term) > MAX_ORDER for term in pairs):
            raise self.error(f"it has an interaction of over {MAX_ORDER} variables")
        return self.add({}, pairs)

    @staticmethod
    def add(terms: _Terms, others: Iterable[Product]) -> _Terms:
        for term in others:
            terms.setdefault(frozenset(term), term)
        return terms

    def unexpected(self, token: str) -> InputError:
        if not token:
            return self.error("it ends early; a term or a closing bracket is missing")
        if token == "~":
            return self.error("give only what follows '~'; the outcome has its own arguments")
        if token == "0":
            return self.error("the intercept is part of every model, so leave out '0 +' and '- 1'")
        return self.error(
            f"{token!r} is out of place. Join terms with '+', put arithmetic inside I(), and put "
            "a name with spaces or signs in back-ticks, as in `tumour size`"
        )

    def error(self, reason: str) -> InputError:
        return InputError(f"Cannot use the formula {self.shown}: {reason}.")
