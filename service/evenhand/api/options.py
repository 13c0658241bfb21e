"""A request's effective options: the operator's defaults, the client's choices, and the locks."""

from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError

from evenhand.config.options import Options
from evenhand.config.settings import ModelSettings, Settings
from evenhand.errors import BadRequest, Forbidden, format_validation_errors

_DETECTION_INPUTS = ("mode", "evidence", "question", "detect")
# The options through which a client could disable a stage without changing the stage's own option.
_PREREQUISITES = {
    "mode": _DETECTION_INPUTS,
    "normalize": ("mode", "evidence"),
    "merge": ("mode", "evidence"),
    "detect": _DETECTION_INPUTS,
    "disclose": _DETECTION_INPUTS,
    "footer": _DETECTION_INPUTS,
    "rebalance": (*_DETECTION_INPUTS, "source_weights"),
}
_FREE_FORM_OPTIONS = ("evidence", "question", "source_weights")
_WEAKENING_VALUES = ("off", "shadow", "rules")


class OptionResolver:
    def __init__(self, settings: Settings, model: ModelSettings) -> None:
        self.defaults = settings.get_default_options(model)
        self.expects_rebalancing = model.require_rebalancing or "rebalance" in self.defaults.model_fields_set
        self._locked = sorted(settings.locked | model.locked)

    def resolve_options(self, chosen: Any, mode_header: str | None = None) -> Options:
        """Apply the client's `X-Evenhand-Mode` header, and then its `evenhand` object, to the defaults."""
        if chosen is None and mode_header is None:
            return self.defaults
        if not isinstance(chosen, dict | None):
            raise BadRequest("`evenhand` must be an object.", param="evenhand")
        chosen = ({} if mode_header is None else {"mode": mode_header.strip().lower()}) | (chosen or {})
        try:
            options = Options.model_validate(dict(self.defaults) | chosen)
        except ValidationError as error:
            raise BadRequest(format_validation_errors(error.errors(), "evenhand"), param="evenhand") from None
        self._check_locks(options)
        return options

    def _check_locks(self, options: Options) -> None:
        changed = {name: value for name, value in options if value != getattr(self.defaults, name)}
        for locked in self._locked:
            if locked in changed:
                message = f"The operator has locked `{locked}`."
                raise Forbidden(message, param=f"evenhand.{locked}", code="option_locked")
        for locked in self._locked:
            for name in self._iter_prerequisites(locked):
                if name in changed and (name in _FREE_FORM_OPTIONS or changed[name] in _WEAKENING_VALUES):
                    message = f"The operator has locked `{locked}`, and this value of `{name}` could disable it."
                    raise Forbidden(message, param=f"evenhand.{name}", code="option_locked")

    def _iter_prerequisites(self, locked: str) -> Iterator[str]:
        if getattr(self.defaults, locked) == "off":
            return
        yield from _PREREQUISITES.get(locked, ())
        if locked == "mode" and self.defaults.mode == "on":
            stages = [name for name in ("disclose", "rebalance", "footer") if getattr(self.defaults, name) != "off"]
            yield from stages or ("normalize", "merge")
