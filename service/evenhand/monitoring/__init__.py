"""Prometheus metrics, the conflict log and request capture."""
