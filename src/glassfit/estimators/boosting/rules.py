"""A stage's trees as indented rules."""

from collections.abc import Iterator

import numpy as np

from glassfit.engines.boosting.features.binning import LEVEL_OFFSET
from glassfit.engines.boosting.model.forest import Forest
from glassfit.engines.boosting.model.trees import CATEGORY, MISSING_LEFT
from glassfit.runtime.arrays import Flags
from glassfit.runtime.errors import InputError, listing
from glassfit.tables.columns import Column
from glassfit.tables.schema import Schema


def check_stage(forest: Forest, step: int) -> None:
    if not (isinstance(step, int | np.integer) and 1 <= step <= forest.n_stages):
        held = (
            f"stages 1 to {forest.n_stages:,}" if forest.n_stages else "no stages, only its starting constant"
        )
        raise InputError(f"There is no stage {step!r}: the model holds {held}.")


def stage_rules(forest: Forest, schema: Schema, classes: list[str], step: int) -> str:
    check_stage(forest, step)
    lines, kind = [], "quantile" if forest.link == "sort" else "class"
    for output in range(forest.trees_per_stage):
        whose = f", {kind} {classes[output]}" if forest.trees_per_stage > 1 else ""
        lines.append(f"Stage {step}{whose}")
        lines += _tree_lines(forest, schema, classes, (step - 1) * forest.trees_per_stage + output)
    return "\n".join(lines)


def _tree_lines(forest: Forest, schema: Schema, classes: list[str], index: int) -> Iterator[str]:
    tree, leaves = forest.tree(index)
    children = forest.children[forest.tree_starts[index] :]
    pending = [(0 if len(tree.splits) else ~0, 0, "always")]
    while pending:
        node, depth, condition = pending.pop()
        indent = "  " * max(depth, 1)
        if node < 0:
            values, rows = forest.values[leaves][~node], forest.covers[leaves][~node]
            prefix = "quantile " if forest.link == "sort" else ""
            names = [f" to {prefix}{name}" for name in classes] if len(values) > 1 else [""]
            added = ", ".join(f"{value:+.4g}{name}" for value, name in zip(values, names, strict=True))
            yield f"{indent}{condition}: leaf {~node} adds {added} ({rows:,.6g} rows)"
            continue
        if depth:
            yield f"{indent}{condition}:"
        left, right = _conditions(forest, schema, classes, *tree.splits[node, 1:].tolist())
        pending += [
            (children[node, 1], depth + 1, f"if {right}"),
            (children[node, 0], depth + 1, f"if {left}"),
        ]


def feature_column(forest: Forest, schema: Schema, classes: list[str], feature: int) -> Column:
    """The table's column, or one that describes a derived feature."""
    source = forest.binnings[feature].source
    if source < forest.n_columns:
        return schema.columns[source]
    derived = forest.derived[source - forest.n_columns]
    name = derived.describe(schema.names, [] if forest.link == "sort" else classes)
    has_missing = any(schema.columns[at].has_missing for at in derived.columns)
    return Column(f"({name})", "number", has_missing=has_missing)


def levels_going_left(forest: Forest, feature: int, cut: int) -> tuple[bool, Flags]:
    """Whether a split of a category sends a missing value left, and whether each level."""
    goes_left = np.unpackbits(forest.sets[cut], bitorder="little")[forest.binnings[feature].level_codes] > 0
    return bool(goes_left[0]), goes_left[LEVEL_OFFSET:]


def _conditions(
    forest: Forest, schema: Schema, classes: list[str], feature: int, kind: int, cut: int
) -> tuple[str, str]:
    """When a row goes left, and when right."""
    column = feature_column(forest, schema, classes, feature)
    name, missing_left = column.name, kind == MISSING_LEFT
    missing, present = f"{name} is missing", f"{name} is present"
    if kind == CATEGORY:
        missing_left, goes_left = levels_going_left(forest, feature, cut)
        sides = [np.array(column.levels, object)[side] for side in (goes_left, ~goes_left)]
        if min(map(len, sides)) == 0:
            return (missing, present) if missing_left else (present, missing)
        shorter = min(sides, key=len)
        shown = listing(shorter, most=12)
        left, right = (f"{name} is {'' if side is shorter else 'not '}in {{{shown}}}" for side in sides)
    elif np.isnan(threshold := forest.threshold(feature, cut)):
        return missing, present
    elif column.kind == "boolean":
        left, right = f"{name} is false", f"{name} is true"
    else:
        left, right = f"{name} <= {column.show(threshold)}", f"{name} > {column.show(threshold)}"
    if not column.has_missing:
        return left, right
    return (f"{left} or missing", right) if missing_left else (left, f"{right} or missing")
