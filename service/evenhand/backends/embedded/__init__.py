"""The embedded engine: a transformers model in this process."""

from evenhand.backends.embedded.backend import EmbeddedBackend

__all__ = ["EmbeddedBackend"]
