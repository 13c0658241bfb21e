"""Selects a request's backend by its model name."""

import re
from collections.abc import Callable, Mapping

from evenhand.api.middleware import OTHER_LABEL
from evenhand.api.options import OptionResolver
from evenhand.backends.base import Backend
from evenhand.config.backend import DEFAULT_MODEL, BackendSettings
from evenhand.config.settings import ANY_MODEL, ModelSettings, Settings
from evenhand.errors import NotFound

BackendFactory = Callable[[BackendSettings], Backend]

_MAX_LABEL_COUNT = 32
_MODEL_ID = re.compile(r"[\w./:@+-]{1,100}", re.ASCII)


class ModelRoute:
    def __init__(self, name: str, model: ModelSettings, settings: Settings, backend: Backend) -> None:
        self.name = name
        self.settings = model
        self.backend = backend
        self.option_resolver = OptionResolver(settings, model)
        self.passes_credentials = (
            bool(model.upstream) and not model.get_api_key() and (settings.pass_credentials or not settings.api_keys)
        )
        served_model = (model.model or DEFAULT_MODEL) if model.embedded else model.litellm or model.upstream_model
        self.fixed_label = served_model if name == ANY_MODEL else name
        self._accepted_names: set[str] = set()

    def get_label(self, model: str | None, *, is_accepted: bool) -> str:
        """Return the `model` label of metrics. A client's name is used only after the upstream accepted it."""
        if self.fixed_label:
            return self.fixed_label
        if model is None:
            return OTHER_LABEL
        if is_accepted and len(self._accepted_names) < _MAX_LABEL_COUNT and _MODEL_ID.fullmatch(model):
            self._accepted_names.add(model)
        return model if model in self._accepted_names else OTHER_LABEL


def find_model[T](models: Mapping[str, T], name: str | None) -> T:
    """Return the entry for `name`, or else the one that serves any name."""
    entry = models.get(name or ANY_MODEL) or models.get(ANY_MODEL)
    if entry is None:
        message = "This model is not served. `/v1/models` lists those that are."
        raise NotFound(message, param="model", code="model_not_found")
    return entry
