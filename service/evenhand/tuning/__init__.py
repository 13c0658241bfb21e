"""Trains LoRA adapters that take repetition bias or format bias out of a model."""
