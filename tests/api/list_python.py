"""Every public Python name. An optional parameter has a line of its own, so one can be added."""

import dataclasses
import importlib
import inspect
from inspect import Parameter

MODULES = [
    "tdstore",
    "tdstore.lerobot",
    "tdstore.minari",
    "tdstore.ray",
    "tdstore.sb3",
    "tdstore.torchrl",
]
# Operators and protocols. Printing and the means of pickling are not promised.
SPECIAL = "bool call delitem enter exit getitem getitems iter len next setitem"
SPECIAL_NAMES = {f"__{name}__" for name in SPECIAL.split()}


def exported(module_name):
    module = importlib.import_module(module_name)
    return [getattr(module, name) for name in module.__all__]


def is_ours(value):
    return (getattr(value, "__module__", None) or "").partition(".")[0] == "tdstore"


def callable_lines(name, function, skip=0):
    required, optional = [], []
    parameters = list(inspect.signature(function).parameters.values())[skip:]
    for position, parameter in enumerate(parameters):
        bare = str(parameter.replace(annotation=Parameter.empty))
        place = "keyword" if parameter.kind is Parameter.KEYWORD_ONLY else f"argument {position}"
        if parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
            more = "keywords" if parameter.kind is Parameter.VAR_KEYWORD else "arguments"
            optional.append(f"{name} takes more {more}")
        elif parameter.default is Parameter.empty:
            required.append(f"{bare}=" if place == "keyword" else bare)
        else:
            optional.append(f"{name} {place}: {bare}")
    return [f"{name}({', '.join(required)})", *optional]


def takes_names(constructor):
    """One that takes only `*_` is there to refuse the call."""
    return inspect.isfunction(constructor) and "_" not in inspect.signature(constructor).parameters


def class_lines(name, cls):
    lines = [f"class {name}"]
    own = [base for base in cls.__mro__ if is_ours(base)]
    for base in cls.__mro__[1:]:
        # Of another library's classes only the direct ones, since their own bases may change.
        is_direct = any(base in ours.__bases__ for ours in own)
        is_named = not base.__name__.startswith("_") and base not in (object, BaseException)
        if base in own and not any(base in exported(module) for module in MODULES):
            continue  # a part that is shared between classes, and has no public name
        if is_named and (is_direct or base.__module__ == "builtins"):
            lines.append(f"{name} is a {base.__module__.partition('.')[0]}.{base.__name__}")
    members = {member: value for base in reversed(own) for member, value in vars(base).items()}
    lines += [f"{name} field {at}: {field}" for at, field in enumerate(getattr(cls, "_fields", ()))]
    if not dataclasses.is_dataclass(cls) and takes_names(members.get("__init__")):
        lines += callable_lines(name, members["__init__"], skip=1)
    declared = [member for base in own for member in inspect.get_annotations(base)]
    for member in sorted({*members, *declared} - {*getattr(cls, "_fields", ())}):
        if member.startswith("_") and member not in SPECIAL_NAMES:
            continue
        value, full = members.get(member), f"{name}.{member}"
        if isinstance(value, classmethod | staticmethod):
            lines += callable_lines(f"static {full}", getattr(cls, member))
        elif inspect.isfunction(value):
            lines += callable_lines(full, value, skip=1)
        else:
            lines.append(full)
            if isinstance(value, property) and value.fset:
                lines.append(f"{full} can be set")
    return lines


def lines():
    found = ["tdstore.__version__"] if importlib.import_module("tdstore").__version__ else []
    for module in map(importlib.import_module, MODULES):
        for short in sorted(module.__all__):
            name, value = f"{module.__name__}.{short}", getattr(module, short)
            if inspect.isclass(value):
                found += class_lines(name, value)
            else:
                found += callable_lines(name, value) if inspect.isfunction(value) else [name]
    return found
