"""What a page is made of: sections of charts and tables. All text here is plain; the templates escape it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from glassfit.report import charts
from glassfit.report.charts import Spec
from glassfit.report.labels import clipped, distinct_labels, one_line
from glassfit.study.wording import count, figure

_LONGEST_CELL, _LONGEST_HEADER, _ROWS_IN_VIEW = 300, 80, 14
_UPRIGHT_TICKS = 48  # the characters that fit side by side under a narrow chart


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

    def __post_init__(self) -> None:
        """Long names under a chart are slanted, and would take their room from the data."""
        lengths = [len(name) for name in self.figure["layout"]["xaxis"].get("ticktext", ())]
        if len(lengths) * (longest := max(lengths, default=0)) > _UPRIGHT_TICKS:
            self.height += 5 * max(0, min(longest, 36) - 8)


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
    def heads(self) -> list[tuple[str, str]]:
        return _shortened(self.headers, _LONGEST_HEADER)

    @property
    def cells(self) -> list[tuple[tuple[str, str], ...]]:
        columns = zip(*self.rows[: self.most], strict=True)
        return list(
            zip(*(_shortened(list(map(cell_text, own)), _LONGEST_CELL) for own in columns), strict=True)
        )

    @property
    def scrolls(self) -> bool:
        return min(len(self.rows), self.most) > _ROWS_IN_VIEW

    @property
    def left_out(self) -> str:
        more = len(self.rows) - self.most
        return f"{count(more, 'more row is', 'more rows are')} not shown." if more > 0 else ""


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


def list_chart(
    anchor: str, title: str, traces: list[Spec], across: str, names: list[str], caption: str, **layout: Any
) -> Chart:
    """A chart with a line for each name, from the top down. `across` is the title of the other axis."""
    down = charts.named_axis(names, down=True)
    chart = charts.figure(traces, charts.axis(across), down, **layout)
    return Chart(anchor, title, chart, caption, height=charts.list_height(len(names) + 2))


def _shortened(texts: Sequence[str], most: int) -> list[tuple[str, str]]:
    """Each text's label and, if that is shorter, the text to show on hover."""
    pairs = zip(distinct_labels(texts, most), texts, strict=True)
    return [(label, "" if label == text else clipped(text, 1_000)) for label, text in pairs]


def cell_text(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return figure(value)
    return "" if value is None else one_line(value)
