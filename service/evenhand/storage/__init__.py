"""Run directories and their files, shared by the audit and tuning."""
