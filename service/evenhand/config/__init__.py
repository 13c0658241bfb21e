"""Every settings model."""
