"""The `agentloop` command."""

import io
import signal
import sys
from typing import Any

import click

from ..errors import AgentError, BudgetExhausted, ConfigError
from ..util.text import printable
from . import code, doctor, evaluate, run, runs
from .options import Exit


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")
        for name in ("SIGTERM", "SIGHUP"):  # so that commands are ended and the journal is written
            if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:
                signal.signal(getattr(signal, name), lambda number, _: sys.exit(128 + number))
        try:
            return super().invoke(context)
        except KeyboardInterrupt:
            click.echo("\nInterrupted.", err=True)
            sys.exit(Exit.INTERRUPTED)
        except BrokenPipeError:
            raise  # click ends quietly
        except (AgentError, OSError) as error:
            click.echo(f"Error: {printable(str(error))}", err=True)
            codes: dict[type, Exit] = {ConfigError: Exit.USAGE, BudgetExhausted: Exit.BUDGET}
            sys.exit(codes.get(type(error), Exit.FAILED))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="agentloop")
def main() -> None:
    """Run agents on reasoning models.

    Exit codes: 0 completed, 1 failed, 2 wrong usage, 3 a limit ended the run, 4 paused for
    approval, 130 interrupted.
    """


for _command in (
    run.run, run.resume, code.code, run.research, evaluate.evaluate,
    runs.runs, runs.show, runs.view, doctor.doctor, doctor.models,
):  # fmt: skip
    main.add_command(_command)
