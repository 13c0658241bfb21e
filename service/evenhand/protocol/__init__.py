"""The wire protocols, as one conversation view."""
