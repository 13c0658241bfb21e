from tests.pipeline.conftest import raise_stage_failures  # noqa: F401
