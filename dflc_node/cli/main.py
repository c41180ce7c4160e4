"""The `dflc` command. A user's mistake ends in one line, never a traceback."""

import os
import signal
import sys
from typing import Annotated, NoReturn, cast

import typer
import typer.core

from dflc_node.cli import auditing, ceremony, experiments, fusion, running
from dflc_node.errors import DflcError
from dflc_node.network.ciphers import prefer_chacha_without_aes

# Where this class lives differs between the releases of typer, and Flower needs an old one.
_ARGUMENT_ERROR = cast(type[typer.BadParameter], typer.BadParameter.__base__)

# The help is plain text, but typer 0.20 escapes it for Rich wherever Rich is installed.
typer.core.HAS_RICH = False

app = typer.Typer(
    help="Federated learning with no server and nobody to trust. Try `dflc demo`.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.add_typer(running.app)
app.add_typer(auditing.app)
app.add_typer(experiments.app)
app.add_typer(fusion.app, name="fusion", no_args_is_help=True)
app.add_typer(ceremony.app, name="ceremony", no_args_is_help=True)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"dflc {version('dflc')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> NoReturn:
    prefer_chacha_without_aes()
    try:
        sys.exit(app(prog_name="dflc", standalone_mode=False))
    except _ARGUMENT_ERROR as error:
        if "\n" in (message := error.format_message()):  # the help, for want of arguments
            print(message, file=sys.stderr)
            sys.exit(error.exit_code)
        _fail(f"{message.rstrip('.')}; see --help", error.exit_code)
    except DflcError as error:
        for note in getattr(error, "__notes__", ()):  # the traceback of a task's own code
            print(note, file=sys.stderr)
        _fail(error, error.exit_status)
    except BrokenPipeError:  # as from `| head`
        os._exit(128 + signal.SIGPIPE)
    except OSError as error:
        if error.filename is None:
            raise
        _fail(
            f"{error.filename}: {error.strerror}", 2 if isinstance(error, FileNotFoundError) else 1
        )
    except (KeyboardInterrupt, typer.Abort):
        sys.exit(128 + signal.SIGINT)


def _fail(message: object, status: int) -> NoReturn:
    print(f"dflc: {message}", file=sys.stderr)
    sys.exit(status)
