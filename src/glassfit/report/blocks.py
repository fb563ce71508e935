"""What a page is made of: sections of charts and tables. All text here is plain; the templates escape it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from glassfit.report.charts import Spec, clipped
from glassfit.study.evaluation.metrics import METRICS
from glassfit.study.wording import count, figure

_LONGEST_CELL, _ROWS_IN_VIEW = 300, 14
_SHARES = ("review_share", "coverage", "accuracy")
_LABELS = {name: metric.label for name, metric in METRICS.items()} | {
    "cost": "cost a row",
    "review_share": "sent to review",
    "coverage": "intervals cover",
}


@dataclass
class Chart:
    """`width` is `third`, `half` or `full`. `anchor` is what a finding links to."""

    kind: ClassVar[str] = "chart"
    anchor: str
    title: str
    figure: Spec
    caption: str = ""
    width: str = "half"
    height: int = 300


@dataclass
class Table:
    """Numbers are written out and aligned right, and so is the text in the columns named by `figures`."""

    kind: ClassVar[str] = "table"
    anchor: str
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[Any]]
    caption: str = ""
    width: str = "full"
    highlight: int | None = None
    figures: Sequence[str] = ()
    most: int = 300

    def is_numeric(self, column: int) -> bool:
        cells = (row[column] for row in self.rows)
        return self.headers[column] in self.figures or any(type(cell) in (int, float) for cell in cells)

    @property
    def cells(self) -> list[list[str]]:
        return [[cell_text(value) for value in row] for row in self.rows[: self.most]]

    @property
    def left_out(self) -> str:
        more = len(self.rows) - self.most
        scroll = "Scroll the table for more. " if len(self.cells) > _ROWS_IN_VIEW else ""
        return scroll + (f"{count(more, 'more row is', 'more rows are')} not shown." if more > 0 else "")


@dataclass
class Text:
    """Sentences as a list, or with `code` as lines of fixed width."""

    kind: ClassVar[str] = "text"
    anchor: str
    title: str
    lines: Sequence[str]
    caption: str = ""
    width: str = "full"
    code: bool = False


Block = Chart | Table | Text


@dataclass
class Section:
    anchor: str
    title: str
    lead: str = ""
    blocks: list[Block] = field(default_factory=list)


def charts_of(sections: Iterable[Section]) -> dict[str, Spec]:
    blocks = (block for section in sections for block in section.blocks)
    return {block.anchor: block.figure for block in blocks if isinstance(block, Chart)}


def cell_text(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return figure(value)
    return "" if value is None else clipped(value, _LONGEST_CELL)


def metric_label(metric: str) -> str:
    return _LABELS[metric]


def score_text(metric: str, value: float | None) -> str:
    if value is not None and metric in _SHARES:
        return f"{value:.1%}"
    return figure(value, 3 if value is not None and abs(value) < 1 else 4)


def interval_text(metric: str, low: float | None, high: float | None) -> str:
    return f"{score_text(metric, low)} to {score_text(metric, high)}"
