import ast
import doctest
import inspect
import re
import shutil
from dataclasses import is_dataclass
from functools import cached_property
from importlib import import_module

import pytest

import glassfit as gf
from glassfit.estimators.base import Estimator
from glassfit.kernels import Kernel
from tests.support import ROOT

SOURCE = ROOT / "src"
WITH_EXAMPLES = [
    ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(SOURCE.rglob("*.py"))
    if ">>> " in path.read_text("utf-8")
]


def public_api():
    """Each public name, and each public method and property that glassfit defines on a public class."""
    for module in (gf, gf.kernels, gf.losses, gf.dask):
        for name in module.__all__:
            yield name, (exported := getattr(module, name))
            own = [
                base for base in getattr(exported, "__mro__", ()) if base.__module__.startswith("glassfit.")
            ]
            for member in sorted({member for base in own for member in vars(base)}):
                if re.fullmatch("(?!__call__)_.*|set_.*_request", member):  # scikit-learn adds the latter
                    continue
                value = getattr(exported, member)
                if callable(value) or isinstance(value, property | cached_property):
                    yield f"{name}.{member}", value


def section(text, title):
    found = re.search(rf"^{title}:\n((?:    .*\n?)+)", text, re.MULTILINE)
    return found[1] if found else ""


def faults_of(value):
    """What its docstring lacks. A method may inherit one; a class must have its own."""
    is_class = isinstance(value, type)
    text = inspect.cleandoc(value.__doc__ or "") if is_class else inspect.getdoc(value)
    if not text:
        return ["no docstring"]
    if isinstance(value, property | cached_property) or (is_class and issubclass(value, Exception)):
        return []
    signature = inspect.signature(value)
    taken = {name for name in signature.parameters if name not in ("self", "cls") and name[0] != "_"}
    listed = set(re.findall(r"^    \**(\w+): \S", section(text, "Args"), re.MULTILINE))
    if is_dataclass(value):  # a result, which users read and never build, lists its fields as attributes
        listed |= taken & set(re.findall(r"^    (\w+): \S", section(text, "Attributes"), re.MULTILINE))
    faults = [f"{name} is not under Args" for name in sorted(taken - listed)]
    if not any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values()):
        faults += [f"{name} is no parameter" for name in sorted(listed - taken)]
    if not is_class and signature.return_annotation not in (None, "None") and not section(text, "Returns"):
        faults.append("no Returns")
    if is_class and issubclass(value, Estimator):
        fitted = {name for name in dir(value) if re.fullmatch("[a-z].*_", name)} - {"model_", "schema_"}
        attributes = section(text, "Attributes")
        faults += [
            f"{name} is not under Attributes" for name in sorted(fitted) if f" {name}:" not in attributes
        ]
    return faults


def test_every_public_docstring_gives_each_parameter_and_what_is_returned():
    api = dict(public_api())
    assert {
        "BoostingClassifier.fit",
        "SVMClassifier.predict_proba",
        "RBF.__call__",
        "Study.test",
    } <= api.keys()
    assert [f"{name}: {fault}" for name, value in api.items() for fault in faults_of(value)] == []


def test_an_incomplete_docstring_is_noticed():
    def add(first: int, second: int) -> int:
        """Add.

        Args:
            first: A number.
            third: Another.
        """

    assert faults_of(add) == ["second is not under Args", "third is no parameter", "no Returns"]
    assert faults_of(lambda: None) == ["no docstring"]


@pytest.mark.filterwarnings("ignore::glassfit.DataWarning", "ignore::glassfit.FitWarning")
@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_examples_in_docstrings_run(name, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testmod(import_module(name), verbose=False)
    assert attempted
    assert not failed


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
