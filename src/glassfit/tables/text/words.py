"""Words, and pieces of words, by Python's regular expressions and its tables of Unicode.

Polars is not used, because it cannot run after a fork and is slow to start for one row.
"""

import re
import unicodedata
from functools import cache

MIN_ROWS = 3  # a term or a label that fewer rows share is not kept
MAX_CHARACTERS = 100_000  # of one cell; the rest is not read
_LONGEST_WORD = 40

# Thai and Lao, Burmese, Khmer, kana and Han. They put no spaces between words.
_UNSPACED = (
    "\u0e01-\u0e3a\u0e40-\u0e4e\u0e81-\u0ecd\u1000-\u103f\u1780-\u17d3\u3005-\u3007\u3041-\u309a\u30a1-\u30fa"
    "\u30fc\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
)
_HANGUL = "\uac00-\ud7a3"
_EMOJI = "\u2600-\u27bf\U0001f300-\U0001faff"
_ASCII_WORD = re.compile(r"[a-z0-9]+(?:'[a-z]+)?|[!?]")
_UNSPACED_LETTER = re.compile(f"[{_UNSPACED}]")
_SYLLABLE = re.compile(f"[{_UNSPACED}{_HANGUL}]")


@cache
def _any_word() -> re.Pattern[str]:
    """It agrees with `_ASCII_WORD`. Python does not count vowel signs and accents among a word's letters."""
    marks = "".join(chr(code) for code in range(0x300, 0x1E00) if unicodedata.category(chr(code))[0] == "M")
    letter = rf"[^\W_{_UNSPACED}]"
    return re.compile(rf"[{_UNSPACED}]+|{letter}+(?:[{marks}]+{letter}*)*(?:'[a-z]+)?|[!?{_EMOJI}]")


def words_of(text: str) -> list[str]:
    """In lower case. A run of a script without spaces counts as one word, which only its pieces describe."""
    text = text[:MAX_CHARACTERS]
    if text.isascii():
        return _ASCII_WORD.findall(text.lower())
    return _any_word().findall(unicodedata.normalize("NFKC", text).lower().replace("\u2019", "'"))


def is_unspaced(word: str) -> bool:
    return bool(_UNSPACED_LETTER.match(word))


def has_syllables(word: str) -> bool:
    """Whether it is in a script whose characters are syllables, or has no spaces."""
    return not word.isascii() and bool(_SYLLABLE.search(word))


def may_be_term(word: str) -> bool:
    return len(word) <= _LONGEST_WORD and (word.isascii() or not is_unspaced(word))


def pieces_of(word: str, of_alphabets: bool) -> list[str]:
    """Character n-grams: of 1 to 3 where a character is a syllable, and else, if asked, of 3 and 4.

    In the latter, a space marks each end of the word.
    """
    if has_syllables(word):
        return [word[at : at + size] for size in (1, 2, 3) for at in range(len(word) - size + 1)]
    if not of_alphabets or len(word) > _LONGEST_WORD:
        return []
    word = f" {word} "
    return [word[at : at + size] for size in (3, 4) for at in range(len(word) - size + 1)]
