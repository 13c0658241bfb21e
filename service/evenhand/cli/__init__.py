"""The command line. One file a command; each imports what it needs only when it runs."""

import sys

import typer

from evenhand.cli import audit, tune
from evenhand.cli.calibrate import calibrate_detector
from evenhand.cli.conflicts import show_conflicts
from evenhand.cli.inspect import inspect_request
from evenhand.cli.normalize import normalize_file
from evenhand.cli.serve import serve_api
from evenhand.errors import EvenhandError

app = typer.Typer(
    help="Make a model report both sides when retrieved sources disagree.",
    no_args_is_help=True,
    add_completion=False,
    # A traceback with locals would print prompts and keys.
    pretty_exceptions_enable=False,
)
app.command("serve")(serve_api)
app.command("inspect")(inspect_request)
app.command("normalize")(normalize_file)
app.command("calibrate")(calibrate_detector)
app.command("conflicts")(show_conflicts)
app.add_typer(audit.app, name="audit")
app.add_typer(tune.app, name="tune")


def main() -> None:
    try:
        app()
    except (EvenhandError, OSError) as error:
        print(f"evenhand: {error}", file=sys.stderr)
        sys.exit(2)
