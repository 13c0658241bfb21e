"""What the settings models share."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, SecretStr


class StrictModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


def _strip_secret(secret: SecretStr) -> SecretStr:
    if not (value := secret.get_secret_value().strip()):
        raise ValueError("must not be empty")
    return SecretStr(value)


NonEmptySecret = Annotated[SecretStr, AfterValidator(_strip_secret)]
