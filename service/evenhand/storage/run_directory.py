"""The output directory of a resumable job: its lock, its versioned manifest and the check before a resume."""

import json
import platform
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import ClassVar

from filelock import FileLock, Timeout
from pydantic import Field

from evenhand.errors import SetupError
from evenhand.storage.files import Journal, write_private_file
from evenhand.storage.model import StoredModel


def _get_library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in ("evenhand", "torch", "transformers", "litellm", "scipy"):
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return versions


class RunManifest(StoredModel):
    """A subclass sets the default of `format_version` to the version that it writes. It reads all earlier ones."""

    format_version: int
    started: str = Field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    versions: dict[str, str] = Field(default_factory=_get_library_versions)


class RunDirectory[Manifest: RunManifest]:
    manifest_name: ClassVar[str]
    manifest_type: type[Manifest]
    permissions: ClassVar[int] = 0o700

    def __init__(self, path: Path) -> None:
        self.path = path
        self._journals: list[Journal] = []

    def _add_journal(self, name: str) -> Journal:
        self._journals.append(journal := Journal(self.path / name))
        return journal

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Create the directory, lock it against other processes, and repair what a killed process left."""
        self.path.mkdir(mode=self.permissions, parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout:
            raise SetupError(f"{self.path} is locked by another process.") from None
        with lock:
            for journal in self._journals:
                journal.truncate_partial_line()
            yield

    def find_manifest(self) -> Manifest | None:
        """Return the manifest, or None if no run has started. Raises `SetupError` if there are unrelated files."""
        if (self.path / self.manifest_name).exists():
            return self.read_manifest()
        check_contents(self.path)
        return None

    def read_manifest(self) -> Manifest:
        path = self.path / self.manifest_name
        latest_version = self.manifest_type.model_fields["format_version"].default
        try:
            stored = json.loads(path.read_bytes())
            if stored["format_version"] > latest_version:
                raise SetupError(
                    f"{path} has format version {stored['format_version']}, and this release reads up to "
                    f"{latest_version}. Upgrade Evenhand."
                )
            return self.manifest_type.model_validate(stored)
        except (ValueError, LookupError, TypeError):
            raise SetupError(f"{path} is not a valid run manifest.") from None

    def write_manifest(self, manifest: Manifest) -> None:
        write_private_file(self.path / self.manifest_name, json.dumps(manifest.serialize(), indent=2) + "\n")

    def check_settings(
        self, stored: StoredModel, requested: StoredModel, *, is_same_data: bool, ignored: Collection[str] = ()
    ) -> None:
        """Raise `SetupError` unless the `stored` run can be resumed with the `requested` settings."""
        old, new = stored.serialize(), requested.serialize()
        changed = [name for name in new if name not in ignored and new[name] != old[name]]
        if changed or not is_same_data:
            raise SetupError(
                f"{self.path} holds a run that differs in: {', '.join(changed) or 'data'}. "
                f"Repeat the settings in its {self.manifest_name} to resume it, or choose another --out."
            )


def check_contents(path: Path, marker_pattern: str | None = None) -> None:
    """Raise `SetupError` if `path` has files and none matches `marker_pattern`."""
    # A new volume has a lost+found directory.
    entries = [entry for entry in path.glob("[!.]*") if entry.name != "lost+found"]
    if entries and not (marker_pattern and any(entry.match(marker_pattern) for entry in entries)):
        raise SetupError(f"{path} holds something other than this run. Choose another --out.")
