"""Crash-safe files that only their owner can read, since they can quote users' documents."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from evenhand.errors import SetupError
from evenhand.protocol.serialization import encode_json

_BLOCK_SIZE = 65536


class Journal:
    """An append-only JSON Lines file. Each append is flushed, so a killed process loses at most a partial line."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (entry for _, entry in self.iter_with_offsets())

    def iter_with_offsets(self) -> Iterator[tuple[int, dict[str, Any]]]:
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            offset = 0
            for number, line in enumerate(file, 1):
                if line.endswith(b"\n"):
                    try:
                        yield offset, json.loads(line)
                    except ValueError:
                        raise SetupError(f"{self.path}, line {number} is not valid JSON. Delete that line.") from None
                offset += len(line)

    def read_entry(self, offset: int) -> dict[str, Any]:
        with self.path.open("rb") as file:
            file.seek(offset)
            entry: dict[str, Any] = json.loads(file.readline())
        return entry

    def read_latest_entries(self) -> dict[str, dict[str, Any]]:
        """Return the last entry for each `id`."""
        return {entry["id"]: entry for entry in self}

    def append_entry(self, entry: Mapping[str, Any]) -> int:
        """Append `entry` and return its byte offset."""
        with open(self.path, "ab", opener=_open_private) as file:
            offset = file.tell()
            file.write(encode_json(entry) + b"\n")
        return offset

    def truncate_partial_line(self) -> None:
        with suppress(FileNotFoundError), self.path.open("rb+") as file:
            end = file.seek(0, os.SEEK_END)
            while end > 0:
                start = file.seek(max(end - _BLOCK_SIZE, 0))
                if (newline := file.read(end - start).rfind(b"\n")) >= 0:
                    end = start + newline + 1
                    break
                end = start
            file.truncate(end)


def write_private_file(path: Path, text: str) -> None:
    """Replace `path` atomically."""
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}")
    with open(temporary_path, "wb", opener=_open_private) as file:
        file.write(text.encode("utf-8", "backslashreplace"))
    temporary_path.replace(path)


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
