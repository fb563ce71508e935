"""Rows under a header that belong to it: the sub-questions and question texts that survey tools export."""

import itertools
import re

_QUESTION = re.compile(r".*\?.{0,60}|(Open-Ended )?Response", re.DOTALL)
_QUALTRICS_IDS = '{"ImportId":'


def is_subheader(header: list[str], row: list[str], body: list[list[str]], has_values: bool) -> bool:
    """For a row without numbers or dates where the `body` has them, as it does if `has_values`."""
    questions = [at for at, cell in enumerate(row) if len(cell) > 7 and _QUESTION.fullmatch(cell)]
    later = (cells[at] for cells in body for at in questions if at < len(cells))
    if row[0].startswith(_QUALTRICS_IDS) or (len(questions) > 1 and not any(map(_QUESTION.fullmatch, later))):
        return True
    # A name over several columns leaves blanks in the header, and a name over one leaves a blank below it.
    pairs = list(itertools.zip_longest(header, row, fillvalue=""))
    spanned = [at for at, (name, cell) in enumerate(pairs) if at and cell and not name and pairs[at - 1][1]]
    bare = [at for at, (name, cell) in enumerate(pairs) if name and not cell]
    is_usually_filled = any(all(at < len(cells) and cells[at] for cells in body) for at in bare)
    is_new = not any(at < len(cells) and cells[at] == row[at] for cells in body for at in spanned)
    return (
        bool(spanned) and (is_usually_filled or bool(questions)) and (has_values or is_new or bool(questions))
    )


def joined_names(header: list[str], row: list[str]) -> list[str]:
    """A name over several columns goes before each of their own: `Which do you use? - Python`."""
    pairs = list(itertools.zip_longest(header, row, fillvalue=""))
    names, group = [], ""
    for (name, cell), (next_name, next_cell) in itertools.pairwise([*pairs, ("", "")]):
        group = name or group
        is_shared = cell and (not name or (next_cell and not next_name))
        names.append(" - ".join(filter(None, (group, cell))) if is_shared else name)
    return names
