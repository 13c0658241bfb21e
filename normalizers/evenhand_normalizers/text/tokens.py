"""Estimate a text's length in tokens, without a tokenizer."""

import string

_CLASSES = bytearray(b"." * 128 + b"u" * 128)
for _characters, _symbol in ((string.ascii_letters, "a"), (string.digits, "0"), (" \t", " "), ("\r\n", "\n")):
    for _character in _characters:
        _CLASSES[ord(_character)] = ord(_symbol)

# Token cost of each pattern of character classes. A space merges with a following letter, but not with a digit.
_COSTS = (
    (b" a", 1.0),
    (b"\na", 1.0),
    (b"0a", 1.0),
    (b".a", 1.0),
    (b"aaaaaa", 0.6),
    (b"0", 0.7),
    (b" 0", 1.0),
    (b".", 1.0),
    (b"..", -1.0),
    (b"....", -1.5),
    (b"\n", 0.7),
    (b"u", 0.4),
)


def estimate_token_count(text: str) -> float:
    """Return the approximate number of model tokens in `text`."""
    classes = b"\n" + text.encode(errors="replace").translate(_CLASSES)
    return sum([classes.count(pattern) * cost for pattern, cost in _COSTS])
