"""Measures the detector's recall and false alarms on labelled cases, for one model."""
