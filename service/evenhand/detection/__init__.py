"""Conflict detection, by rules over records and by the served model."""
