import subprocess
import sys

import pytest


def run_command(*arguments, stdin=b""):
    command = [sys.executable, "-m", "evenhand", "normalize", *map(str, arguments)]
    process = subprocess.run(command, input=stdin, capture_output=True, check=False)
    return process.returncode, process.stdout.decode(), process.stderr.decode()


def test_command_rewrites_spreadsheet_export_and_lists_repairs(tmp_path):
    file = tmp_path / "stock.csv"
    file.write_bytes("Stock;\r\nPump;Price\r\nGröße 1;12,50\r\n".encode("utf-8-sig"))
    expected = 0, "Stock:\nPump: Größe 1 — Price: 12,50\n", f"{file}:1: moved a title out of the header\n"
    assert run_command(file) == expected


def test_command_converts_stdin_to_triples():
    assert run_command("-", "--to", "kg", stdin=b"name: Tarn\nlift: 2") == (0, "(Tarn, lift, 2)\n", "")


@pytest.mark.parametrize(("content", "cause"), [("é".encode("cp1252"), "UTF-8"), (None, "No such file")])
def test_command_reports_unreadable_file(tmp_path, content, cause):
    file = tmp_path / "notes.txt"
    if content:
        file.write_bytes(content)
    status, output, error = run_command(file)
    assert (status, output, error.count("\n")) == (2, "", 1)
    assert cause in error


def test_package_import_loads_no_heavy_module():
    modules = {"evenhand", "yaml", "selectolax"}
    code = f"import sys, evenhand_normalizers; assert not {modules} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_command_reports_skipped_structure():
    text = "Tolls.\n\n| P-3 | 70 |\n| P-4 | 90 |\n"
    status, output, error = run_command("-", stdin=text.encode())
    assert (status, output) == (0, text)
    assert error.startswith("-:3: kept as it came: the table has no header")
