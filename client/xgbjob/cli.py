"""The `xgbjob` command, also installed as `kubectl-xgbjob`."""

from typing import Any

import click

from xgbjob.commands import cluster, convert, local, outputs, party, promote, runs
from xgbjob.errors import ManifestError, XgbjobError


class _Commands(click.Group):
    """The command group, which turns the client's errors into one line and an exit code."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except XgbjobError as error:
            click.echo(f"error: {error}", err=True)
            ctx.exit(2 if isinstance(error, ManifestError) else 1)
        except click.ClickException as error:  # It may quote file names that the shell has filled in.
            from xgbjob_api.text import printable_lines

            error.message = printable_lines(error.message)  # type: ignore[misc]
            raise
        except KeyboardInterrupt:
            ctx.exit(130)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="xgbjob")
@cluster.connection_options
def main() -> None:
    """Distributed XGBoost that survives the loss of any pod, on a cluster or on this machine."""


@main.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a shell's completion script.

    It also completes the names of jobs and outputs. For bash, put this in ~/.bashrc:
    source <(xgbjob completion bash)
    """
    from click.shell_completion import BashComplete, FishComplete, ZshComplete

    script = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}[shell]
    click.echo(script(main, {}, "xgbjob", "_XGBJOB_COMPLETE").source())


main.add_command(convert.convert)
main.add_command(party.party)
for command in (local.run, local.validate, cluster.submit, cluster.watch, cluster.logs, cluster.download):
    main.add_command(command)
main.add_command(outputs.outputs)
main.add_command(promote.promote)
main.add_command(runs.runs)
main.add_command(cluster.retry)
