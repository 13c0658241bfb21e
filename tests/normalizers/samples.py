"""One table in every syntax, and helpers for the tests."""

from evenhand_normalizers import read

LOCKS_TEXT = "Lock: Tarn — Lift (m): 2,40; Code: 0031\nLock: Weir End — Lift (m): (3,075); Code: 0210"

LOCKS_BY_SYNTAX = {
    "markdown": "| Lock | Lift (m) | Code |\n|---|--:|:-|\n| Tarn | 2,40 | 0031 |\n| Weir End | (3,075) | 0210 |",
    "markdown without outer pipes": (
        "Lock | Lift (m) | Code\n--- | --- | ---\nTarn | 2,40 | 0031\nWeir End | (3,075) | 0210"
    ),
    "flattened": "| Lock | Lift (m) | Code | |---|---|---| | Tarn | 2,40 | 0031 | | Weir End | (3,075) | 0210 |",
    "boxed": (
        "+---+---+---+\n| Lock | Lift (m) | Code |\n+===+===+===+\n| Tarn | 2,40 | 0031 |\n+---+---+---+\n"
        "| Weir End | (3,075) | 0210 |\n+---+---+---+"
    ),
    "html": (
        "<table><tr><th>Lock</th><th>Lift (m)</th><th>Code</th></tr><tr><td>Tarn</td><td>2,40</td><td>0031</td></tr>"
        '<tr><td><span>Weir&nbsp;End</span></td><td style="text-align: right">(3,075)</td><td>0210</td></tr></table>'
    ),
    "html without header cells": (
        "<table>\n<tr><td>Lock</td><td>Lift (m)</td><td>Code</td></tr>\n"
        "<tr><td>Tarn</td><td>2,40</td><td>0031</td></tr>\n"
        "<tr><td>Weir End</td><td>(3,075)</td><td>0210</td></tr>\n</table>"
    ),
    "mediawiki": (
        '{| class="wikitable"\n! Lock !! Lift (m) !! Code\n|-\n| [[Tarn]] || align="right" | 2,40 || 0031\n'
        "|-\n| {{nowrap|Weir End}}\n| (3,075)\n| 0210\n|}"
    ),
    "csv": 'Lock,Lift (m),Code\nTarn,"2,40",0031\nWeir End,"(3,075)",0210',
    "csv with semicolons": "Lock;Lift (m);Code\nTarn;2,40;0031\n;;\n\nWeir End;(3,075);0210",
    "csv with a declared separator": "sep=;\nLock;Lift (m);Code\nTarn;2,40;0031\nWeir End;(3,075);0210",
    "tsv": "Lock\tLift (m)\tCode\nTarn\t2,40\t0031\nWeir End\t(3,075)\t0210",
    "fixed width": "Lock      Lift (m)  Code\nTarn          2,40  0031\nWeir End   (3,075)  0210",
    "json": (
        '[{"Lock": "Tarn", "Lift (m)": "2,40", "Code": "0031"},\n'
        ' {"Lock": "Weir End", "Lift (m)": "(3,075)", "Code": "0210"}]'
    ),
    "json lines": (
        '{"Lock": "Tarn", "Lift (m)": "2,40", "Code": "0031"}\n'
        '{"Lock": "Weir End", "Lift (m)": "(3,075)", "Code": "0210"}'
    ),
    "key-value lines": "Lock: Tarn\nLift (m): 2,40\nCode: 0031\n\nLock: Weir End\nLift (m): (3,075)\nCode: 0210",
    "quoted rows": (
        '"Lock":"Tarn";"Lift (m)":"2,40";"Code":"0031"\n"Lock":"Weir End";"Lift (m)":"(3,075)";"Code":"0210"'
    ),
    "inline rows": "Lock：Tarn; Lift (m)：2,40; Code：0031\nLock：Weir End; Lift (m)：(3,075); Code：0210",
    "inline rows with commas": "Lock: Tarn, Lift (m): 2,40, Code: 0031\nLock: Weir End, Lift (m): (3,075), Code: 0210",
}


def parse_records(text):
    return [record for block in read(text).blocks for record in block.records]


def parse_facts(text):
    return [(record.subject, *field) for record in parse_records(text) for field in record.fields]


def format_markdown(*rows):
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])


def format_html_cell(markup, attributes=""):
    """Return a table whose one fee is `markup`."""
    return f"<table><tr><th>Lock</th><th>Fee</th></tr><tr><td>Tarn</td><td{attributes}>{markup}</td></tr></table>"
