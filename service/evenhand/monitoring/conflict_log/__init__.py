"""The conflict log: which documents disagree, and how each answer treated them."""

from evenhand.monitoring.conflict_log.service import ConflictLog

__all__ = ["ConflictLog"]
