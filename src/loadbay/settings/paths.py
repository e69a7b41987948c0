"""XPath as a feed writes it: names need no namespace."""

import re
from collections.abc import Iterator

_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|(?:[^\W\d][\w.-]*:(?!:))?[^\W\d][\w.-]*|[\d.]+|::|\s+|.""", re.DOTALL)
_OPERATORS = "and", "or", "div", "mod", "*"
_SYMBOL_OPERATORS = {",", "|", "+", "-", "=", "!", "<", ">"}
_BEFORE_A_NAME = {"", "@", "::", "(", "[", ",", "/", "|", "+", "-", "=", "<", ">"}


def in_any_namespace(path: str) -> str:
    """Rewrites each name in a path so that it matches whatever its namespace is."""
    tokens, last, written = [token for token in _TOKEN.findall(path) if token.strip()], "", []
    for token, following in zip(tokens, [*tokens[1:], ""], strict=True):
        is_operator = token in _OPERATORS and last not in _BEFORE_A_NAME
        is_name = re.match(r"[^\W\d]", token) and not is_operator and following not in ("(", "::")
        is_name = is_name and last != "$"
        written.append(
            f"*[local-name()='{token.rpartition(':')[2]}']" if is_name else f" {token} " if is_operator else token
        )
        last = "" if is_operator else token
    return "".join(written)


def _tokenize_with_depth(path: str) -> Iterator[tuple[str, int]]:
    """Yield each token with the number of brackets around it. A bracket itself is outside its pair."""
    depth = 0
    for token in _TOKEN.findall(path):
        depth -= token in (")", "]")
        yield token, depth
        depth += token in ("(", "[")


def split_outside_brackets(path: str, separator: str) -> list[str]:
    parts = [""]
    for token, depth in _tokenize_with_depth(path):
        if token == separator and not depth:
            parts.append("")
        else:
            parts[-1] += token
    return [part.strip() for part in parts]


def alternatives(path: str) -> list[str]:
    """Splits a path at each `|` that stands outside all brackets."""
    return split_outside_brackets(path, "|")


def split_operands(expression: str) -> list[tuple[str, str]]:
    """Return each operand outside all brackets with the operator or comma after it, which is empty for the last."""
    pairs = []
    operand = ""
    last_token = ""
    for token, depth in _tokenize_with_depth(expression):
        is_operator = token in _SYMBOL_OPERATORS or (token in _OPERATORS and last_token not in _BEFORE_A_NAME)
        if is_operator and not depth:
            pairs.append((operand.strip(), token))
            operand = ""
            last_token = ""
        else:
            operand += token
            last_token = token.strip() or last_token
    return [*pairs, (operand.strip(), "")]


def split_predicates(step: str) -> tuple[str, list[str]]:
    """Return a step without its predicates, and the expression of each predicate."""
    parts = [""]
    for token, depth in _tokenize_with_depth(step):
        if token == "[" and not depth:
            parts.append("")
        elif token != "]" or depth:
            parts[-1] += token
    return parts[0].strip(), parts[1:]


def gives_nodes(path: str) -> bool:
    """Tells whether a path finds elements or attributes, and computes no value."""
    from lxml import etree

    return isinstance(etree.Element("_").xpath(in_any_namespace(path)), list)


def require_paths(setting: str, paths: list[str], *, of_elements: bool = False) -> None:
    from lxml import etree

    for path in paths:
        try:
            if not gives_nodes(path) and of_elements:
                raise ValueError(f'{setting}: "{path}" must lead to elements.')
        except (etree.XPathError, UnicodeError) as error:
            raise ValueError(
                f'{setting}: "{path}" is no XPath 1.0 ({error}). Write it like "Total/@currency".'
            ) from None
