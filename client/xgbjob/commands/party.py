"""The commands that bring an outside party into a federated job."""

import os
import signal
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import click

from xgbjob.commands import cluster
from xgbjob.commands.printing import echo
from xgbjob.errors import XgbjobError

if TYPE_CHECKING:
    from xgbjob_api.protocol.federation import Invitation

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.group()
def party() -> None:
    """Bring an outside party into a federated job."""


@party.command()
@cluster.name_argument
@click.argument("party_name", metavar="PARTY")
@click.option("-o", "--output", type=_FILE, help="The file to write. Default: PARTY.invitation.")
@cluster.connection_options
def invite(name: str, party_name: str, output: Path | None) -> None:
    """Write the invitation for a job's outside party.

    It holds that party's private key, so hand it over as you would a password.
    """
    invitation = cluster.find_job(name).invite(party_name)
    output = output or Path(f"{party_name}.invitation")
    try:
        invitation.save(output)
    except OSError as error:
        raise XgbjobError(f"cannot write {output}: {error.strerror}") from None
    echo(output)
    echo(f"{party_name} joins with: xgbjob party join {output.name} FILE", err=True)


@party.command()
@click.argument("file", metavar="INVITATION", type=_FILE)
@click.argument("train", metavar="FILE")
@click.option(
    "--validation", metavar="FILE", help="Your validation rows, if the others have theirs in files."
)
@click.option("--test", metavar="FILE", help="Your test rows, likewise.")
@click.option("--output", metavar="DIR", help="Where your copy of the results goes. Default: ./JOB-PARTY.")
@click.option("--overwrite", is_flag=True, help="Replace another job's results there.")
@click.option("--host", help="Dial another of the tracker's names.")
@click.option(
    "--port", type=click.IntRange(1, 65534), help="Dial this port and the next, as through a tunnel."
)
@click.option("--threads", type=click.IntRange(1), help="Default: one for each CPU.")
@click.option("--gpu", is_flag=True, help="Train on a GPU, as all other parties then must.")
@click.option(
    "--patience",
    "timeout",
    metavar="SECONDS",
    type=click.IntRange(1),
    default=900,
    show_default=True,
    help="Give up once the tracker has been out of reach for this long.",
)
def join(
    file: Path,
    train: str,
    validation: str | None,
    test: str | None,
    output: str | None,
    overwrite: bool,
    host: str | None,
    port: int | None,
    threads: int | None,
    gpu: bool,
    timeout: int,
) -> None:
    """Take part in a job from this machine, with the rows in FILE.

    It needs no access to the cluster. After Ctrl-C or a crash the job waits, and the same command resumes.
    Exit 0: the job succeeded; 1: it failed, or this party could not take part.
    """
    invitation = _read(file)
    from xgbjob_api.protocol.federation import write_keys
    from xgbjob_worker import logs
    from xgbjob_worker.errors import JobError
    from xgbjob_worker.kinds.federated import outside, release, tls
    from xgbjob_worker.protocol import Dismissed

    output = output or f"{invitation.job}-{invitation.party}"
    cpus = threads or os.cpu_count() or 1
    options = outside.JoinOptions(train, validation, test, output, overwrite, cpus, int(gpu), timeout)
    url = f"https://{host or invitation.host}:{port or invitation.port}"
    logs.start()
    # A rank hands over its rounds on SIGTERM, and Ctrl-C should lose none either.
    signal.signal(signal.SIGINT, lambda *_: signal.raise_signal(signal.SIGTERM))
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with tempfile.TemporaryDirectory(prefix="xgbjob-") as scratch:
        try:
            keys = write_keys(invitation.keys, Path(scratch, "keys"))
            tls.context(keys, server=False)
        except (KeyError, OSError):
            raise XgbjobError(f"the keys in {file} are damaged: ask for the invitation again") from None
        try:
            release.require()
            code = outside.join(url, keys, Path(scratch), options)
        except (Dismissed, JobError) as error:
            raise XgbjobError(str(error)) from None
    if code:
        sys.exit(code)
    echo(f"{invitation.job} succeeded\n  output: {output}", err=True)


def _read(file: Path) -> "Invitation":
    from xgbjob_api.protocol.federation import Invitation

    try:
        return Invitation.model_validate_json(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise XgbjobError(f"cannot read {file}: {error.strerror}") from None
    except ValueError:  # Its message could quote the key.
        raise XgbjobError(f"{file} is not an invitation: `xgbjob party invite` writes one") from None
