import ast
from pathlib import Path

import tdstore
from tdstore import _native


def declared(body):
    names = {node.name for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    names |= {node.targets[0].id for node in body if isinstance(node, ast.Assign)}
    for node in body:
        if isinstance(node, ast.AnnAssign) and ast.unparse(node.annotation) != "TypeAlias":
            names.add(node.target.id)
    return public(names)


def public(names):
    return {name for name in names if not name.startswith("_")}


def test_the_stub_names_all_that_the_extension_has_and_no_more():
    stub = ast.parse((Path(tdstore.__file__).parent / "_native.pyi").read_text()).body
    assert declared(stub) == public(vars(_native))
    for node in stub:
        if isinstance(node, ast.ClassDef):
            assert declared(node.body) == public(vars(getattr(_native, node.name))), node.name
