"""The screen of `fit --scheduler`."""

from typing import Any

from glassfit.cli import console
from glassfit.cli.screens.layout import fact, metric_cells
from glassfit.study.wording import count, joined


def show_cluster_fit(summary: dict[str, Any]) -> None:
    cluster = summary["cluster"]
    where = f"{count(cluster['partitions'], 'partition')} on {count(cluster['workers'], 'worker')}"
    columns = count(len(summary["features"]), "column")
    held_out = f"{summary['n_held_out_rows']:,} more held out at random"
    console.say()
    fact("Predicts", f"{summary['target']} ({summary['task']}) from {columns}")
    fact("Fitted", f"{summary['chosen']}, in {summary['seconds']:.1f} s. {summary['stop_message']}")
    fact("Rows", f"{summary['n_training_rows']:,} in {where}; {held_out}")
    fact("Left out", f"{joined(summary['left_out'])}. For those, fit a sample without --scheduler.")
    console.say()
    lines = map(metric_cells, summary["metrics"].to_dicts())
    console.table(["metric", "held out", "95% interval", "constant"], lines)
