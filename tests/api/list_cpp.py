"""The public declarations of include/tdstore/*.h, without comments, bodies or spacing.

It reads the text, because a compiler would take many seconds over LibTorch's headers.
"""

import re
from dataclasses import dataclass
from pathlib import Path

HEADERS = Path(__file__).parents[2] / "include" / "tdstore"
HIDDEN = ("detail", "core")
TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?\*/|^\#(?:\\\n|[^\n])*  # skipped
    |(\s+|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'|::|operator[^\w\s(]+|\w+|.)""",
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
SCOPE = re.compile(r"(?:template <.*> )?(namespace|enum class|enum|class|struct) ([\w:]+)[^(]*")


@dataclass
class Scope:
    name: str
    kind: str
    is_promised: bool
    is_public: bool = True
    data_members: int = 0


def text_of(tokens):
    text = re.sub(r"\s+", " ", "".join(tokens)).strip()
    return re.sub(r"\[\[\w+\]\] |\binline |(?<=[(<{]) ", "", text)


def group(opening, tokens):
    """The tokens up to the bracket that closes `opening`."""
    closing = {"(": ")", "{": "}"}[opening]
    inside, depth = [opening], 1
    while depth:
        inside.append(next(tokens))
        depth += (inside[-1] == opening) - (inside[-1] == closing)
    return "".join(inside)


def is_function(statement):
    """Whether its parentheses come before any initializer, and outside angle brackets."""
    depth = 0
    for token in statement:
        depth += (token == "<") - (token == ">")
        if depth == 0 and token[0] in "=({":
            return token[0] == "("
    return False


def declarations(source):
    tokens = (token for token in TOKEN.findall(source) if token)
    scopes, statement = [Scope("", "namespace", True)], []

    def finish():
        scope, text = scopes[-1], text_of(statement)
        is_data = not is_function(statement) and not re.match(r"using|static|template", text)
        statement.clear()
        # What takes or gives the engine's types is not promised, any more than they are.
        is_hidden = re.match(r"friend (class|struct)|(class|struct) \w+$|static_assert", text) or (
            any(f"{name}::" in text for name in HIDDEN) and not text.startswith("using")
        )
        if text and scope.is_promised and scope.is_public and not is_hidden:
            if is_data and scope.kind != "namespace":  # initializers depend on their order
                scope.data_members += 1
                text = f"member {scope.data_members}: {text}"
            yield f"{scope.name}: {text}"

    for token in tokens:
        scope, text = scopes[-1], text_of(statement) if token in ":{" else ""
        if token == ":" and text in ("public", "protected", "private"):
            scope.is_public = text == "public"
            statement.clear()
        elif token == "{" and (opened := SCOPE.fullmatch(text)):
            kind, name = opened.groups()
            is_promised = scope.is_promised and scope.is_public
            is_promised &= not {*name.split("::")} & {*HIDDEN}
            if is_promised and kind != "namespace":
                yield f"{scope.name}: {text}"
            full_name = f"{scope.name}::{name}".removeprefix("::")
            scopes.append(Scope(full_name, kind, is_promised, kind != "class"))
            statement.clear()
        elif token == "{" and is_function(statement):
            group(token, tokens)
            # After a member's name, the braces are a constructor's initializer and not the body.
            if not (":" in statement and re.fullmatch(r"\w+", statement[-1])):
                del statement[statement.index(":") if ":" in statement else len(statement) :]
                yield from finish()
        elif token in "({":
            statement.append(group(token, tokens))
        elif token in ";}" or (token == "," and scope.kind.startswith("enum")):
            yield from finish()
            if token == "}":
                scopes.pop()
        else:
            statement.append(token)
    assert len(scopes) == 1 and not text_of(statement)


def lines():
    found = []
    for header in sorted(HEADERS.glob("*.h")):
        found += [f"#include <tdstore/{header.name}>", *declarations(header.read_text())]
    return found
