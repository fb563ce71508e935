"""Which chart shows each finding. Anchors are made of positions, never of users' text."""

from collections.abc import Collection

from glassfit.study.study import Study
from glassfit.trace.finding import Finding

LEAK_CODES = ("target-leak", "possible-leak")
RELATION_CODES = (*LEAK_CODES, "nonlinear-relation", "unscaled-column")
PAIR_CODES = ("collinear-columns", "dependent-columns")

# For each code, the charts that show it, best first. Any other finding links to the training curve.
_CHARTS = {
    "collinear-columns": ("coefficients", "importance", "contributions"),
    "curved-residuals": ("residuals", "tenths"),
    "dependent-columns": ("coefficients", "importance"),
    "dominant-rows": ("worst",),
    "duplicate-rows": ("copies",),
    "failed-test": ("scores",),
    "growing-spread": ("residuals",),
    "heavy-tailed-target": ("scores",),
    "lone-class": ("target",),
    "low-recall": ("precision-recall", "classes"),
    "low-test-coverage": ("scores",),
    "no-better-than-baseline": ("scores",),
    "no-better-than-constant": ("scores",),
    "no-better-than-naive": ("scores",),
    "no-cheaper-than-constant": ("cost", "mistakes"),
    "nonlinear-relation": ("importance",),
    "poor-calibration": ("calibration",),
    "possible-leak": ("importance", "scores"),
    "repeated-entities": ("scores",),
    "separable-classes": ("confusion",),
    "separable-zeros": ("coefficients",),
    "target-leak": ("importance", "scores"),
    "time-order": ("scores",),
    "too-little-data": ("target",),
    "underfitting": ("scores",),
    "uneven-coverage": ("calibration", "residuals"),
    "unstable-seeds": ("gaps",),
    "unused-parameter": ("parameters",),
    "worse-on-test": ("scores",),
}


def feature_anchor(study: Study, name: str) -> str:
    return f"feature-{study.features.index(name)}"


def pair_anchor(study: Study, first: str, second: str) -> str:
    return f"pair-{study.features.index(first)}-{study.features.index(second)}"


def slice_anchor(study: Study, column: str) -> str:
    return f"slice-{study.slices['column'].index_of(column)}"


def weak_anchor(position: int) -> str:
    return f"weak-{position}"


def leak_anchor(position: int) -> str:
    return f"leak-{position}"


def anchor_for(study: Study, position: int, present: Collection[str]) -> str:
    """The link of the finding at `position`, among the anchors that the page has."""
    finding = study.findings[position]
    own = weak_anchor(position), leak_anchor(position)
    wanted = (*own, *_about_columns(study, finding), *_CHARTS.get(finding.code, ()))
    return next((anchor for anchor in wanted if anchor in present), "curve")


def _about_columns(study: Study, finding: Finding) -> list[str]:
    features = [name for name in finding.columns if name in study.features]
    if finding.code in RELATION_CODES and features:
        return [feature_anchor(study, features[0])]
    if finding.code in PAIR_CODES and len(features) > 1:
        return [pair_anchor(study, *features[:2])]
    if finding.code == "uneven-coverage" and finding.columns:
        return [slice_anchor(study, finding.columns[0])]
    return []
