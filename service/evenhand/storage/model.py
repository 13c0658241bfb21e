"""The base class of every value that is written to a run directory."""

from typing import Any

from pydantic import BaseModel, ConfigDict


class StoredModel(BaseModel):
    """An immutable value whose field names are a stored format. To rename a field, keep its stored name as an alias."""

    model_config = ConfigDict(frozen=True, extra="forbid", validate_by_name=True)

    def serialize(self) -> dict[str, Any]:
        """Return the stored form, which `model_validate` reads back."""
        return self.model_dump(by_alias=True)
