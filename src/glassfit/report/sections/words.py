"""The strongest words of each column of text."""

from itertools import zip_longest

from glassfit.estimators.blend import heaviest_member
from glassfit.inspection.explain.words import ColumnWords, term_weights
from glassfit.report.blocks import Block, Section, Table
from glassfit.report.phrases import class_label, rate_name
from glassfit.study.study import Study
from glassfit.study.wording import figure

_MOST_WORDS, _MOST_WORDS_A_CLASS, _MOST_CLASSES = 12, 6, 50
_LEAD = (
    "The words that move a linear model of the text the most. Each weight is the score of a text of that "
    "word alone, or what a pair adds to its two words. They show what the model uses, and are not causal."
)


def words_section(study: Study) -> Section:
    schema = study.model.schema_
    blocks: list[Block] = []
    for text in schema.text:
        words = ColumnWords(text.vocabulary, term_weights(study.model, text))
        headers, rows = (_by_class if study.model._task.n_classes > 2 else _by_direction)(study, words)
        title = f"Strongest words in {schema.names[text.position]}"
        caption = "" if rows else "No word is shared by enough rows to be learned."
        width = "half" if len(headers) == 4 and len(schema.text) > 1 else "full"
        table = Table(
            f"words-{text.position}",
            title,
            headers,
            rows,
            caption,
            width,
            figures=["weight"],
            most=_MOST_CLASSES,
        )
        blocks.append(table)
    member = heaviest_member(study.model)
    whose = "" if member is study.model else f" They are those of the blend's {member._family.name} member."
    return Section("words", "Words", _LEAD + whose, blocks)


def _by_direction(study: Study, words: ColumnWords) -> tuple[list[str], list[list[str]]]:
    task, sign, score = study.model._task, 1.0, 0
    if task.is_regression:
        up, down = (f"{verb} {rate_name(study)}" for verb in ("raises", "lowers"))
    else:
        sign = -1.0 if task.labels[0] == study.positive else 1.0
        down, up = (f"toward “{class_label(study, label)}”" for label in task.labels[:: int(sign)])
    sides = (
        [
            [word, figure(sign * weight, 2, sign=True)]
            for word, weight in words.strongest(score, own, _MOST_WORDS)
        ]
        for own in (sign, -sign)
    )
    rows = [raising + lowering for raising, lowering in zip_longest(*sides, fillvalue=["", ""])]
    return [up, "weight", down, "weight"], rows


def _by_class(study: Study, words: ColumnWords) -> tuple[list[str], list[list[str]]]:
    def listed(score: int, sign: float) -> str:
        return ", ".join(word for word, _ in words.strongest(score, sign, _MOST_WORDS_A_CLASS))

    labels = study.model._task.labels
    rows = [[class_label(study, label), listed(at, 1), listed(at, -1)] for at, label in enumerate(labels)]
    return ["class", "toward it", "away from it"], rows
