"""Users' data files and generated cases, shared by calibration, the audit and tuning."""
