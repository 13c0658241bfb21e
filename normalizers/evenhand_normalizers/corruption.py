"""The corruption of "Format as a Prior": replace a structure's delimiters and leave its words unchanged."""

import random
import re

from evenhand_normalizers.records import Format

LOOK_ALIKES = {
    "|": "｜¦│",
    "!": "！¡ǃ",
    "{": "｛❴[",
    "}": "｝❵]",
    "-": "－–_",
    "=": "＝≈═",
    "(": "（[❨",
    ")": "）]❩",
}
PUNCTUATION = "#*~^@&/\\;:.,?"

_STRUCTURAL_CHARACTERS = {"table": r"[|!{}-]", "infobox": r"[|={}]", "kg": r"[()]"}
_MARKUP = {
    "table": r"^[|:\- ]*\|[|:\- ]*$|^ *!|!!|[|{}]",  # Row separators, header marks, pipes and braces.
    "infobox": r"[|={}]",
    "kg": r"^ *\(|\)(?=[,;.]? *$)",
}


def corrupt(text: str, format: Format, probability: float, rng: random.Random, *, in_values: bool = False) -> str:
    """Replace each structural character, with `probability`, by a look-alike, other punctuation, a space or nothing.

    Hyphens and brackets inside values are replaced only if `in_values` is set. Line breaks are never replaced.
    Prose and JSON are returned unchanged.
    """
    if not 0 <= probability <= 1:
        raise ValueError(f"probability must be between 0 and 1, not {probability}")
    if format not in _MARKUP:
        return text

    def replace_character(character: re.Match[str]) -> str:
        if rng.random() >= probability:
            return character[0]
        return rng.choice([rng.choice(LOOK_ALIKES[character[0]]), rng.choice(PUNCTUATION), " ", ""])

    structural = re.compile(_STRUCTURAL_CHARACTERS[format])
    if in_values:
        return structural.sub(replace_character, text)
    return re.sub(_MARKUP[format], lambda markup: structural.sub(replace_character, markup[0]), text, flags=re.M)
