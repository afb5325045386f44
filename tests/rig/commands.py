"""The `pitstop` command, in process."""

from typer.testing import CliRunner

from pitstop.cli.main import app


def pitstop(*arguments, stdin=None):
    return CliRunner().invoke(app, list(map(str, arguments)), input=stdin, catch_exceptions=False)
