"""The rules of docs/architecture.md that no linter knows."""

import ast
from collections import Counter

from tests.support import ROOT

SOURCES = sorted((ROOT / "src" / "glassfit").rglob("*.py"))


def test_no_two_classes_share_a_name():
    trees = (ast.parse(path.read_text("utf-8")) for path in SOURCES)
    names = Counter(
        node.name.lstrip("_") for tree in trees for node in tree.body if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1] == []


def test_a_folder_fits_on_a_screen():
    sizes = Counter(path.parent for path in SOURCES if path.name != "__init__.py")
    assert [folder.name for folder, size in sizes.items() if size > 16] == []
