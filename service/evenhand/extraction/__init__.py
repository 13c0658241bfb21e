"""Finds the retrieved evidence and the question in a chat request."""

from evenhand.extraction.evidence import ChunkBatch, Extraction, extract_evidence, extract_history

__all__ = ["ChunkBatch", "Extraction", "extract_evidence", "extract_history"]
