r"""GPT-2's and Qwen2's splits of text into words, which merges never cross.

Their patterns ask for \p{L} and \p{N}, which `re` lacks. Its \w is letters, numbers and
"_", and its \d is decimal digits, so only numbers such as ² and Ⅳ need to be named.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

# Unicode's White_Space. Python's \s would add the four separators U+001C to U+001F.
SPACE = (
    "\t\n\v\f\r \x85\xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a"
    "\u2028\u2029\u202f\u205f\u3000"
)
BLOCK_CHARACTERS = 1 << 16


def split_words(text: str, split: str) -> Iterator[list[str]]:
    """The words of `text` in order, a block at a time so that a long text needs no long list."""
    start = 0
    while start < len(text):
        ends = (p for p in range(start + BLOCK_CHARACTERS, len(text)) if ends_word(text, p, split))
        block = text[start : next(ends, len(text))]
        yield pattern_for(block, split).findall(block)
        start += len(block)


def pattern_for(text: str, split: str) -> re.Pattern[str]:
    """A pattern that splits this text as the original does. Scanning all of Unicode is slow."""
    pattern = PATTERNS[split]
    if text.isascii():
        return pattern("[A-Za-z]", "[0-9]", r"[^A-Za-z0-9\t-\r ]", r"\t-\r ")
    numbers = filter(str.isnumeric, set(text))
    rare = "".join(sorted(c for c in numbers if not c.isalpha() and not c.isdecimal()))
    return pattern(rf"[^\W\d_{rare}]", rf"[\d{rare}]", rf"(?:[^\w{SPACE}]|_)", SPACE)


@lru_cache(maxsize=64)
def gpt2_pattern(letter: str, number: str, other: str, spaces: str) -> re.Pattern[str]:
    """A contraction, a run of one kind with the space before it, or white space."""
    return re.compile(
        f"'(?:[stmd]|re|ve|ll)| ?{letter}+| ?{number}+| ?{other}++"
        f"|[{spaces}]+(?![^{spaces}])|[{spaces}]+"
    )


@lru_cache(maxsize=64)
def qwen2_pattern(letter: str, number: str, other: str, spaces: str) -> re.Pattern[str]:
    """Here a mark joins the letters or the line ends after it, and each digit stands alone."""
    return re.compile(
        rf"(?i:'(?:[stmd]|re|ve|ll))|(?:(?![\r\n])[{spaces}]|{other})?{letter}+|{number}"
        rf"| ?{other}++[\r\n]*|[{spaces}]*[\r\n]|[{spaces}]+(?![^{spaces}])|[{spaces}]+"
    )


PATTERNS = {"gpt2": gpt2_pattern, "qwen2": qwen2_pattern}


def kind(character: str) -> str:
    """Which of the pattern's four runs the character belongs in."""
    if character.isalpha():
        return "letter"
    if character.isnumeric():
        return "number"
    return "space" if character in SPACE else "other"


def ends_word(text: str, position: int, split: str) -> bool:
    """Whether a word ends here whatever comes later, and each side splits the same alone."""
    before, after = kind(text[position - 1]), kind(text[position])
    if split == "qwen2":
        return before == "number" or (before == "letter" and after != "letter")
    # How white space splits depends on what follows it, and ' may begin a contraction.
    may_contract = text[position - 1] == "'" and after == "letter"
    return before != after and before != "space" and not may_contract


def inside_run(text: str, position: int, split: str) -> bool:
    """Whether cutting here would at most part one word in two, and change no other."""
    near_contraction = "'" in text[max(position - 2, 0) : position + 1]
    if split == "qwen2" and not text[position].isalpha():
        return False  # Where a run of marks or spaces ends depends on what follows it.
    return kind(text[position - 1]) == kind(text[position]) and not near_contraction
