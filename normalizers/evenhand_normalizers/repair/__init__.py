"""Repairs that need proof: a missing header from the same source, and delimiters with one possible reading."""
