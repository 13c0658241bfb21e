"""Logging for stages that fail open."""

import logging
import traceback

logger = logging.getLogger(__name__)


def log_failure(error: Exception) -> None:
    """Log the type and location of `error`. Its message can quote evidence, so it is omitted."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    logger.warning("Planning raised %s in %s, line %s.", type(error).__name__, frame.name, frame.lineno)
