import ast
import re

import glassfit as gf
from tests.support import ROOT


def test_every_public_name_loads_and_is_in_the_reference():
    reference = (ROOT / "docs" / "api.md").read_text("utf-8")
    for module in (gf, gf.kernels, gf.losses, gf.dask):
        for name in module.__all__:
            assert getattr(module, name).__doc__, name
            assert re.search(rf"`{name}\b", reference), name


def test_type_checkers_see_the_names_that_load_lazily():
    imports = [
        node
        for node in ast.walk(ast.parse((ROOT / "src/glassfit/__init__.py").read_text()))
        if isinstance(node, ast.ImportFrom)
    ]
    declared = {alias.name: node.module for node in imports for alias in node.names}
    assert {name: declared.get(name) for name in gf.__all__} == {
        name: getattr(gf, name).__module__ for name in gf.__all__
    }
