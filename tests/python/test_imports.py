"""The package's modules depend on each other in one direction."""

import ast
import re
from graphlib import CycleError, TopologicalSorter

import pytest
from helpers import ROOT

HOME = ROOT / "tools" / "python"


def imports_of(source, modules):
    """Also those inside functions and under TYPE_CHECKING, which only hide a circle."""
    found = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "the package uses absolute imports"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            found |= {name if name in modules else node.module for name in names}
    return found & modules


def order_of(sources, extension_imports=()):
    modules = {*sources, "tdstore._native"}
    graph = {name: imports_of(source, modules) for name, source in sources.items()}
    return list(TopologicalSorter(graph | {"tdstore._native": extension_imports}).static_order())


def test_no_module_imports_itself_by_way_of_others():
    sources = {
        ".".join(file.relative_to(HOME).with_suffix("").parts).removesuffix(".__init__"): (
            file.read_text()
        )
        for file in HOME.glob("tdstore/**/*.py")
    }
    # What the extension imports while it is itself being imported.
    at_start = re.findall(r'import_\("(tdstore.*?)"', (HOME / "bindings/tensors.cc").read_text())
    order = order_of(sources, at_start)
    assert at_start
    assert order.index("tdstore._summary") < order.index("tdstore._store")


def test_a_hidden_circle_is_found():
    sources = {"p.a": "from p import b", "p.b": "def late():\n    from p.a import name"}
    with pytest.raises(CycleError):
        order_of(sources)
