import os

import pytest

# Triton reads this when first imported, which transformers may do before the kernel's tests are collected.
os.environ.setdefault("TRITON_INTERPRET", "1")


@pytest.fixture(autouse=True, scope="session")
def _clear_operator_settings():
    """A developer's own EVENHAND_* variables must not affect the tests."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("EVENHAND_")]:
            patch.delenv(name)
        yield
