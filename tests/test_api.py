import ast
import re

import glassfit as gf
from glassfit.estimators.base import Estimator
from glassfit.kernels import Kernel
from tests.support import ROOT


def test_every_public_name_loads_and_is_in_the_reference():
    reference = (ROOT / "docs" / "api.md").read_text("utf-8")
    for module in (gf, gf.kernels, gf.losses, gf.dask):
        for name in module.__all__:
            assert getattr(module, name).__doc__, name
            assert re.search(rf"`{name}\b", reference), name


def test_every_public_member_of_an_estimator_or_a_kernel_is_in_the_manual():
    manual = "".join(page.read_text("utf-8") for page in (ROOT / "docs").glob("*.md"))
    exported = [getattr(module, name) for module in (gf, gf.kernels) for name in module.__all__]
    kinds = [each for each in exported if isinstance(each, type) and issubclass(each, Estimator | Kernel)]
    own = {base for kind in kinds for base in kind.__mro__ if base.__module__.startswith("glassfit.")}
    # scikit-learn adds the `set_..._request` methods.
    members = {name for base in own for name in vars(base) if not re.fullmatch("_.*|set_.*_request", name)}
    assert {"coef_", "feature_map"} <= members
    assert [name for name in sorted(members) if not re.search(rf"[`.(]{name}\b", manual)] == []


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
