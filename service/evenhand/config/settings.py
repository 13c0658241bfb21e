"""The operator's settings: command line over `EVENHAND_*` variables over a YAML file."""

import ipaddress
import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic_settings
import yaml
from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, PydanticBaseSettingsSource, SettingsConfigDict

from evenhand.config.backend import BACKEND_KEYS, BackendSettings, CommaSeparated
from evenhand.config.base import NonEmptySecret, StrictModel
from evenhand.config.monitoring import CaptureSettings, ConflictLogSettings, MonitorSettings
from evenhand.config.options import Options
from evenhand.config.policy import Policy
from evenhand.config.reader import ReaderSettings
from evenhand.errors import SetupError, format_validation_errors

CONFIG_VARIABLE = "EVENHAND_CONFIG"
ANY_MODEL = "*"
"""The name of the top-level backend in `Settings.served_models`."""
OptionName = Literal[
    "mode",
    "normalize",
    "merge",
    "detect",
    "disclose",
    "rebalance",
    "evidence",
    "report",
    "footer",
    "question",
    "source_weights",
]
NameList = Annotated[tuple[str, ...], NoDecode, CommaSeparated]


class RequestLimits(StrictModel):
    body_bytes: PositiveInt = 16 * 2**20
    body_seconds: PositiveFloat = 60
    nesting: Annotated[int, Field(ge=8, le=200)] = 64
    json_values: PositiveInt = 500_000
    concurrency: PositiveInt = 1024


class ModelSettings(BackendSettings):
    """A backend, and the options that its requests start from."""

    options: Options = Options()
    locked: Annotated[frozenset[OptionName], NoDecode, CommaSeparated] = frozenset()


class JudgeSettings(BackendSettings):
    parameters: dict[str, Any] | None = None
    """Sampling parameters in place of the judge's own, for a model that must reason first."""


class Settings(BaseSettings, ModelSettings):
    """The backend keys at the top level serve every model name that `models` does not list."""

    model_config = SettingsConfigDict(
        env_prefix="EVENHAND_", env_nested_delimiter="__", env_ignore_empty=True, frozen=True, extra="forbid"
    )

    models: dict[str, ModelSettings] = {}

    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    workers: PositiveInt = 1
    drain_seconds: NonNegativeInt = 120
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    limits: RequestLimits = RequestLimits()

    api_keys: Annotated[tuple[NonEmptySecret, ...], NoDecode, CommaSeparated] = ()
    metrics_key: NonEmptySecret | None = None
    public_metrics: bool = False
    pass_credentials: bool = False
    allowed_hosts: NameList = ()
    allowed_origins: NameList = ()

    policy: Policy = Policy()
    reader: ReaderSettings = ReaderSettings()
    judge: JudgeSettings | None = None
    converter: BackendSettings | None = None
    monitor: MonitorSettings = MonitorSettings()
    capture: CaptureSettings = CaptureSettings()
    conflict_log: ConflictLogSettings = ConflictLogSettings()

    @classmethod
    def settings_customise_sources(  # type: ignore[override]
        cls, settings_cls: type[BaseSettings], init_settings: PydanticBaseSettingsSource, **_: Any
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        # `load_settings` layers the environment itself, so that a Settings built in code is only what it says.
        return (init_settings,)

    @model_validator(mode="after")
    def _validate_backends(self) -> Self:
        backends = (*self.served_models.values(), self.reader.backend, self.judge, self.converter)
        if self.workers > 1 and any(backend and backend.embedded for backend in backends):
            raise ValueError("workers must be 1 with an embedded model, since each worker would load its own copy")
        if self.pass_credentials and not self.api_keys:
            for backend in self.served_models.values():
                if not backend.upstream or backend.upstream_api_key or backend.upstream_api_key_env:
                    raise ValueError(
                        "pass_credentials leaves every check to the upstream, so without api_keys each model "
                        "must be an upstream without upstream_api_key"
                    )
        return self

    @property
    def serves_any_name(self) -> bool:
        return not self.models or any(getattr(self, key) for key in BACKEND_KEYS)

    @property
    def served_models(self) -> dict[str, ModelSettings]:
        return self.models | ({ANY_MODEL: self} if self.serves_any_name else {})

    @property
    def is_on_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def select_model(self, name: str | None) -> ModelSettings:
        """Return `models[name]` with its upstream name filled in. Without `name`, return the only backend."""
        if name is None and self.serves_any_name:
            return self
        if name is None and len(self.models) > 1:
            raise SetupError(f"Choose the model with --model: {', '.join(self.models)}.")
        name = name or next(iter(self.models))
        return self.models[name].model_copy(update={"upstream_model": self.models[name].upstream_model or name})

    def get_default_options(self, model: ModelSettings) -> Options:
        """Return the top-level options, overridden by those that `model` sets."""
        overrides = {name: getattr(model.options, name) for name in model.options.model_fields_set}
        # A provider bills each of the detector's calls.
        if model.litellm and not self.reader.backend and "detect" not in self.options.model_fields_set:
            overrides.setdefault("detect", "rules")
        return self.options.model_copy(update=overrides)


def load_settings(config: Path | None = None, **arguments: Any) -> Settings:
    """Read and validate the settings. Arguments that are None are ignored."""
    if config is None and os.environ.get(CONFIG_VARIABLE):
        config = Path(os.environ[CONFIG_VARIABLE])
    explicit = {name: value for name, value in arguments.items() if value is not None}
    try:
        values: dict[str, Any] = {}
        for layer in (
            _read_config(config) if config else {},
            pydantic_settings.EnvSettingsSource(Settings)(),
            explicit,
        ):
            if any(key in layer for key in BACKEND_KEYS):
                values = {name: value for name, value in values.items() if name not in BACKEND_KEYS}
            values = _merge_layers(values, layer)
        return Settings(**values)
    except ValidationError as error:
        raise SetupError(f"Bad settings: {format_validation_errors(error.errors())}") from None
    except pydantic_settings.SettingsError as error:
        raise SetupError(f"Bad settings: {error}; the variable must hold JSON.") from None


def load_command_settings(
    config: Path | None, model: str | None, upstream: str | None, litellm: str | None = None, **arguments: Any
) -> tuple[Settings, str | None]:
    """Load the settings of a command that works with one model. Return `model` too if it is a key of `models`.

    Any other `model` is a name at the upstream if there is one, and otherwise a model to embed.
    """
    arguments |= {"upstream": upstream, "litellm": litellm}
    settings = load_settings(config, **arguments)
    if model is None or (model in settings.models and not (upstream or litellm)):
        return settings, model
    return load_settings(config, **arguments | {"upstream_model" if settings.upstream else "model": model}), None


def _merge_layers(lower: dict[str, Any], upper: dict[str, Any]) -> dict[str, Any]:
    merged = lower | upper
    for name in lower.keys() & upper.keys():
        if isinstance(lower[name], dict) and isinstance(upper[name], dict):
            merged[name] = _merge_layers(lower[name], upper[name])
    return merged


class _StrictLoader(yaml.SafeLoader):
    """Reads `on` and `off` as strings, and refuses a duplicate key, which would lose the first."""

    def construct_on_off(self, node: yaml.ScalarNode) -> bool | str:
        return node.value.lower() if node.value.lower() in ("on", "off") else self.construct_yaml_bool(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return {str(key): value for key, value in super().construct_mapping(node, deep).items()}


_StrictLoader.add_constructor("tag:yaml.org,2002:bool", _StrictLoader.construct_on_off)


def _read_config(config: Path) -> dict[str, Any]:
    try:
        values = yaml.load(config.read_bytes(), _StrictLoader)
    except OSError as error:
        raise SetupError(f"Cannot read {config}: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        # The error's own text quotes the line, which may hold a key.
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        raise SetupError(f"{config}, line {line}: {error.problem}.") from None
    except yaml.YAMLError:
        raise SetupError(f"{config} is not UTF-8 text.") from None
    if not isinstance(values, dict | None):
        raise SetupError(f"{config} must hold a mapping of settings, such as `upstream: http://127.0.0.1:8001/v1`.")
    # A section whose lines are all commented out counts as absent.
    return {name: value for name, value in (values or {}).items() if value is not None}
