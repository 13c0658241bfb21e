"""keys.py DIRECTORY [show]: generate the stack's keys on the first start, so that none ships with it."""

import os
import secrets
import sys
from pathlib import Path

# The group id that may read each key. The metrics key is read-only, and readable by every container.
GROUP_IDS = {
    "api-key": 10001,
    "conflict-log-key": 10001,
    "grafana-password": 472,
    "postgres-password": 999,
    "metrics-key": None,
}


def generate_key(path: Path, group_id: int | None) -> None:
    temporary_path = path.with_suffix(".new")
    temporary_path.touch(0o600)
    temporary_path.write_text(secrets.token_urlsafe(32))
    if group_id is not None and os.geteuid() == 0:
        os.chown(temporary_path, -1, group_id)
    temporary_path.chmod(0o644 if group_id is None else 0o640)
    temporary_path.rename(path)


if __name__ == "__main__":
    for name, group_id in GROUP_IDS.items():
        path = Path(sys.argv[1], name)
        if not path.exists():
            generate_key(path, group_id)
        if sys.argv[2:] == ["show"]:
            print(f"{name}: {path.read_text()}")
