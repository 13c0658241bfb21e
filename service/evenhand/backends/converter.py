"""Uses a backend to convert prose into a structured format."""

from evenhand.backends.base import Backend, Call
from evenhand_normalizers import Target
from evenhand_normalizers.convert import Converter, convert

_MAX_TOKENS = 1024


def make_converter(backend: Backend, model: str) -> Converter:
    async def generate_text(prompt: str) -> str:
        messages = [{"role": "user", "content": prompt}]
        body = {"model": model, "messages": messages, "temperature": 0, "max_tokens": _MAX_TOKENS}
        choice = (await backend.complete_internal(Call(body)))["choices"][0]
        # A truncated structure has lost facts.
        return choice["message"]["content"] or "" if choice["finish_reason"] == "stop" else ""

    async def convert_text(text: str, to: Target) -> str | None:
        return await convert(text, to, generate_text)

    return convert_text
