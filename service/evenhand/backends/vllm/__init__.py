"""A relay that adds rebalancing once it has verified Evenhand's plugin in the vLLM behind it."""

from evenhand.backends.vllm.backend import VllmBackend

__all__ = ["VllmBackend"]
