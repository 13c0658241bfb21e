"""Conflict detection by the served model."""

from evenhand.detection.model.detector import ModelConflictDetector

__all__ = ["ModelConflictDetector"]
