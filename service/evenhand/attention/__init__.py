"""The rebalancing rule, and its torch and Triton paths."""
