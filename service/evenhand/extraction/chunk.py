"""The retrieved chunk, as the stages after extraction see it."""

from dataclasses import dataclass

from evenhand_normalizers import Document


@dataclass(frozen=True, slots=True)
class EvidenceChunk:
    """One retrieved chunk. `message` is None for the request's top-level `documents`."""

    message: int | None
    original: str
    document: Document
    normalized: str
    id: str = ""
    title: str = ""
    source: str = ""
    date: str = ""
    duplicate_of: int | None = None
    sent: str | None = None
    """The replacement for `original`, escaped for its enclosing markup. None when the chunk is sent unchanged."""
    skip_reason: str | None = None
    """Why the chunk, or a part of it, was not rewritten. The report calls it `kept`."""
    skip_code: str | None = None
    """The kind of `skip_reason`, from a bounded set, for metrics."""

    @property
    def sent_text(self) -> str:
        """The text that goes upstream, changed or not."""
        return self.original if self.sent is None else self.sent
