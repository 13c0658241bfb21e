"""Language-neutral conflict detection without a model: record against record, and a typed value beside its label."""

from evenhand.detection.structured.detector import find_conflicts

__all__ = ["find_conflicts"]
