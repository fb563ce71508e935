"""The reports of `fit`, `test`, `compare` and `monitor`: one HTML file each, which needs nothing else."""

from markupsafe import Markup

from glassfit.report.blocks import Chart, Section
from glassfit.report.links import anchor_for
from glassfit.report.sections.data import data_section, range_section
from glassfit.report.sections.decisions import decisions_section
from glassfit.report.sections.drivers import drivers_section
from glassfit.report.sections.errors import errors_section
from glassfit.report.sections.models import comparison_section, curves_section
from glassfit.report.sections.monitoring import monitoring_anchor, monitoring_sections, monitoring_summary
from glassfit.report.sections.record import record_section, steps_section
from glassfit.report.sections.slices import slices_section
from glassfit.report.sections.totals import totals_section
from glassfit.report.sections.variation import variation_sections, variation_summary
from glassfit.report.sections.words import words_section
from glassfit.report.summary import Summary, summarise
from glassfit.report.templating import plotly_script, renderer
from glassfit.report.variables import TrainingRows
from glassfit.runtime.atomic import FilePath, write_text
from glassfit.runtime.errors import collecting_warnings
from glassfit.study.compare.variation import Variation
from glassfit.study.monitoring.result import Monitoring
from glassfit.study.study import Study


def study_sections(study: Study) -> list[Section]:
    with collecting_warnings():  # the fit has already warned about these rows
        rows = TrainingRows(study)
        sections = [
            data_section(study, rows),
            comparison_section(study),
            curves_section(study),
            decisions_section(study),
            totals_section(study),
            errors_section(study, rows),
            slices_section(study),
            drivers_section(study, rows),
            words_section(study),
            range_section(study),
            steps_section(study, rows),
            record_section(study),
        ]
    return [
        section
        for section in sections
        if section.blocks or section.anchor not in ("slices", "decisions", "totals", "words")
    ]


def write_report(study: Study, path: FilePath) -> None:
    sections = study_sections(study)
    present = {block.anchor for section in sections for block in section.blocks}
    links = [anchor_for(study, at, present) for at in range(len(study.findings))]
    _write(path, summarise(study), sections, links)


def write_variation_report(variation: Variation, path: FilePath) -> None:
    _write(path, variation_summary(variation), variation_sections(variation), None)


def write_monitoring_report(study: Study, result: Monitoring, path: FilePath) -> None:
    sections = monitoring_sections(study, result)
    present = {block.anchor for section in sections for block in section.blocks}
    links = [monitoring_anchor(finding, present) for finding in result.findings]
    _write(path, monitoring_summary(study, result), sections, links)


def _write(path: FilePath, summary: Summary, sections: list[Section], links: list[str] | None) -> None:
    blocks = (block for section in sections for block in section.blocks)
    figures = {block.anchor: block.figure for block in blocks if isinstance(block, Chart)}
    content = {"summary": summary, "sections": sections, "links": links, "figures": figures}
    write_text(path, renderer("report.html")(**content, plotly=Markup(plotly_script())))
