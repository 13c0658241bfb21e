"""The bounded set of reasons for which a structure is not rewritten."""

from enum import StrEnum


class SkipReason(StrEnum):
    """A stable code that is safe to use as a metric label."""

    MISSING_HEADER = "missing_header"
    UNCERTAIN_HEADER = "uncertain_header"
    RAGGED_ROWS = "ragged_rows"
    AMBIGUOUS_DELIMITERS = "ambiguous_delimiters"
    UNSUPPORTED_MARKUP = "unsupported_markup"
    MULTILINE_VALUE = "multiline_value"
    MALFORMED = "malformed"
    TOO_LARGE = "too_large"
    NESTED_DATA = "nested_data"
    TYPED_DATA = "typed_data"
    CONFIGURATION = "configuration"
    GROWTH_LIMIT = "growth_limit"
    VERIFICATION_FAILED = "verification_failed"

    @property
    def message(self) -> str:
        return _MESSAGES[self]


_MESSAGES = {
    SkipReason.MISSING_HEADER: "the table has no header, and no other piece has one that matches",
    SkipReason.UNCERTAIN_HEADER: "the table's first row could be a header or data",
    SkipReason.RAGGED_ROWS: "a row does not have as many cells as the header",
    SkipReason.AMBIGUOUS_DELIMITERS: "the delimiters allow more than one way to split a line",
    SkipReason.UNSUPPORTED_MARKUP: "an element, attribute, class or style has no exact rendering",
    SkipReason.MULTILINE_VALUE: "a value has paragraphs or a layout of its own",
    SkipReason.MALFORMED: "the structure has a syntax error or no values",
    SkipReason.TOO_LARGE: "the structure exceeds a limit on columns, nesting or expansion",
    SkipReason.NESTED_DATA: "the data is nested",
    SkipReason.TYPED_DATA: "the data has types that text would not preserve",
    SkipReason.CONFIGURATION: "the keys and values look like configuration",
    SkipReason.GROWTH_LIMIT: "the rewrite would make the prompt too long",
    SkipReason.VERIFICATION_FAILED: "the verifier could not match the rewrite to its source",
}


class StructureError(Exception):
    """Raised inside a parser for a structure that must not be rewritten."""

    def __init__(self, reason: SkipReason) -> None:
        super().__init__(reason.message)
        self.reason = reason
