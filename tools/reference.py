"""Writes docs/reference.md from the package's signatures and docstrings."""

import ast
import builtins
import dataclasses
import functools
import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
MODULES = (
    "tdstore",
    "tdstore.torchrl",
    "tdstore.sb3",
    "tdstore.ray",
    "tdstore.minari",
    "tdstore.lerobot",
)
WIDTH = 88

INTRODUCTION = """\
# Python reference

These are all the public names, and so all that is [promised](compatibility.md).
`tools/dev reference` writes this page from the docstrings. The package has the arguments' types.
`tdstore.__version__` is its version, as a string.

- A key is a string, or a tuple of strings if it is nested. Give several in a list, not a tuple.
- A path is a `str` or an `os.PathLike`. A time is in seconds.
- Ids, positions and priorities are tensors on any device, NumPy arrays or lists.
- An adapter also has the methods of the class that it extends.
"""

# The special methods that users call, as they write them.
OPERATORS = {
    "__len__": "len({})",
    "__iter__": "iter({})",
    "__getitem__": "{}[position]",
    "__setitem__": "{}[position] = data",
}


def page() -> str:
    contents, sections = [], []
    for module in map(importlib.import_module, MODULES):
        values = {name: getattr(module, name) for name in module.__all__}
        errors = {name: value for name, value in values.items() if is_error(value)}
        prefix = module.__name__
        others = sorted(
            values.keys() - errors.keys(), key=lambda name: (name[0].isupper(), name.lower())
        )
        links = [f"[`{name}`](#{anchor(f'{prefix}.{name}')})" for name in others]
        sections += [f"## {prefix}", prose(module)]
        for name in others:
            sections += [f"### {prefix}.{name}", *describe(name, values[name])]
        if errors:
            links.append(f"[errors](#{anchor(f'Errors of {prefix}')})")
            sections += [f"### Errors of {prefix}", error_table(errors)]
        contents.append(f"| `{prefix}` | {', '.join(links)} |")
    table = "\n".join(["| Module | Names |", "|---|---|", *contents])
    return "\n\n".join([INTRODUCTION.strip(), table, *sections]) + "\n"


def anchor(heading: str) -> str:
    return heading.lower().replace(".", "").replace(" ", "-")


def is_error(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, Exception)


def is_ours(value: Any) -> bool:
    return bool(value.__module__.partition(".")[0] == "tdstore")


def error_table(errors: dict[str, Any]) -> str:
    lines = ["| Name | Is also | Meaning |", "|---|---|---|"]
    for name, error in errors.items():
        bases = dict.fromkeys(
            f"`{base.__name__}`"
            for base in error.__bases__
            if is_ours(base) or hasattr(builtins, base.__name__)
        )
        lines.append(f"| `{name}` | {', '.join(bases)} | {' '.join(prose(error).split())} |")
    return "\n".join(lines)


def describe(name: str, value: Any) -> Iterator[str]:
    if not isinstance(value, type):
        yield from (code(name, value), prose(value))
        return
    fields = getattr(value, "_fields", None)
    if fields or dataclasses.is_dataclass(value):
        listed = ", ".join(f"`{field}`" for field in fields or value.__annotations__)
        yield from (prose(value), f"It is a read-only record of {listed}.")
    else:
        constructor = inspect.getattr_static(value, "__init__")
        if "_" not in inspect.signature(constructor).parameters:  # or it only says what to call
            yield code(name, constructor)
        yield prose(value)
    if bases := [base for base in value.__bases__ if base.__module__ not in ("builtins", "typing")]:
        yield f"It extends {' and '.join(map(public_name, bases))}."
    for member, item in members(value).items():
        if isinstance(item, property | functools.cached_property):
            yield from (f"#### {name}.{member}", prose(item))
        elif member in OPERATORS:
            yield from (f"#### {OPERATORS[member].format(name)}", prose(item))
        else:
            function = inspect.unwrap(getattr(item, "__func__", item))
            called = member if inspect.isfunction(item) else f"{name}.{member}"
            yield from (f"#### {name}.{member}", code(called, function), prose(function))


def public_name(kind: type) -> str:
    shown = next(base for base in kind.__mro__ if base.__name__[0] != "_")
    library = "" if is_ours(shown) else f" of {shown.__module__.partition('.')[0]}"
    return f"`{shown.__name__}`{library}"


def members(kind: type) -> dict[str, Any]:
    """Those that no other part of the page, and no other library's manual, has."""
    owners = [kind, *(base for base in kind.__bases__ if base.__name__[0] == "_")]
    elsewhere = {
        name for base in kind.__mro__ if not is_ours(base) for name in vars(base)
    } | getattr(kind, "__annotations__", {}).keys()
    found = {}
    for owner in owners:
        for name, item in vars(owner).items():
            is_code = isinstance(
                item, property | functools.cached_property | classmethod
            ) or callable(item)
            is_shown = name[0] != "_" or (name in OPERATORS and item.__doc__)
            if is_code and is_shown and name not in elsewhere:
                found[name] = item
    return found


def code(name: str, function: Any) -> str:
    """From the source, which reads the same under every Python and torch."""
    node = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    assert isinstance(node, ast.FunctionDef)
    node.args.args = [arg for arg in node.args.args if arg.arg not in ("self", "cls")]
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    result = ast.unparse(node.returns or ast.Constant(None)).strip("'")
    call = f"{name}({ast.unparse(node.args)})".replace("'", '"')
    lines = textwrap.wrap(call, WIDTH, subsequent_indent="    ")
    if result not in ("None", "Iterator[None]"):  # the latter is a context manager's
        lines[-1] += f" -> {result}"
    return "\n".join(["```", *lines, "```"])


def prose(value: Any) -> str:
    """The docstring, with the items under "Args:" or "Attributes:" as a list."""
    if not value.__doc__:
        raise ValueError(f"{getattr(value, 'fget', value)} is public, and so needs a docstring")
    text, *listed = re.split(r"\n\n(?:Args|Attributes):\n", inspect.cleandoc(value.__doc__))
    items = []
    for item in re.split(r"\n(?=\S)", textwrap.dedent(listed[0])) if listed else ():
        names, meaning = " ".join(item.split()).split(": ", 1)
        items.append(f"- `{'`, `'.join(names.split(', '))}`: {meaning}")
    return "\n\n".join(filter(None, [text, "\n".join(items)]))


if __name__ == "__main__":
    PAGE.write_text(page())
