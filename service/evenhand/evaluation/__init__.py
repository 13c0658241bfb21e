"""Judging answers, and the statistics of the verdicts."""
