import ast
import re

import pytest

import glassfit as gf
from glassfit.cli.main import run
from tests.support import PENGUINS, ROOT


@pytest.mark.parametrize(
    ("keywords", "flags", "in_python", "in_command"),
    [
        ({"time_limit": "soon"}, ["--time-limit", "soon"], "time_limit must be", "--time-limit must be"),
        ({"drop": "beak"}, ["--drop", "beak"], "drop 'beak' is not", "--drop 'beak' is not"),
        ({"log_target": True}, ["--log-target"], "See task=.", "See --task."),
        ({"task": "binary"}, ["--task", "binary"], "task='binary' needs", "--task binary needs"),
        ({"date_order": "x"}, ["--date-order", "x"], "date_order must be", "--date-order must be"),
    ],
)
def test_one_message_names_the_keyword_or_the_flag(keywords, flags, in_python, in_command, capsys, tmp_path):
    with pytest.raises(gf.InputError, match=re.escape(in_python)) as raised:
        gf.fit(PENGUINS, "species", **keywords)
    assert "--" not in str(raised.value)
    assert run(["fit", str(PENGUINS), "-t", "species", "-o", str(tmp_path / "m.glassfit"), *flags]) == 2
    assert in_command in capsys.readouterr().err


def test_only_the_command_spells_flags():
    spelled = []
    for path in (ROOT / "src" / "glassfit").rglob("*.py"):
        tree = ast.parse(path.read_text("utf-8"))
        docstrings = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
        texts = [
            node for node in ast.walk(tree) if isinstance(node, ast.Constant) and id(node) not in docstrings
        ]
        if path.parent.name not in ("cli", "commands", "screens"):
            spelled += [(path.name, text.value) for text in texts if re.search(r"--[a-z]", str(text.value))]
    assert spelled == []
