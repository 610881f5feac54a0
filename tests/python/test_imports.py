"""The package's modules depend on each other in one direction."""

import ast
from graphlib import CycleError, TopologicalSorter

import pytest
from helpers import ROOT, python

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


def order_of(sources):
    modules = {*sources, "tdstore._native"}
    graph = {name: imports_of(source, modules) for name, source in sources.items()}
    return list(TopologicalSorter(graph).static_order())


def test_no_module_imports_itself_by_way_of_others():
    sources = {
        ".".join(file.relative_to(HOME).with_suffix("").parts).removesuffix(".__init__"): (
            file.read_text()
        )
        for file in HOME.glob("tdstore/**/*.py")
    }
    order = order_of(sources)
    assert order.index("tdstore._summary") < order.index("tdstore._store")


def test_a_hidden_circle_is_found():
    sources = {"p.a": "from p import b", "p.b": "def late():\n    from p.a import name"}
    with pytest.raises(CycleError):
        order_of(sources)


def test_the_torchrl_adapter_says_which_release_it_needs(tmp_path):
    (tmp_path / "torchrl.py").write_text("__version__ = '0.8.1+cpu'")
    errors = python("import tdstore.torchrl", cwd=tmp_path).stderr
    assert "needs TorchRL 0.15 or newer, but 0.8.1+cpu is installed; run: pip" in errors
