"""`spec.script`: the user's own program, and what is laid out for it."""

import re
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from xgbjob_api.base import Rule, Section, at_most_one
from xgbjob_api.locations import Location

Command = Annotated[list[Annotated[str, Field(pattern=r"^[^\x00]*$")]], Field(min_length=1)]
Port = Annotated[int, Field(ge=1, le=65535)]

_CHANNEL_NAME = r"^[A-Za-z0-9][-_.A-Za-z0-9]{0,63}$"


class Channel(Section):
    """Files that are copied to each worker's disk before the script starts."""

    uri: Location
    """A file, a folder or a glob; `{a,b}` names several."""
    distribution: Literal["Replicated", "Sharded"] = "Replicated"
    """Whether every process gets all files, or they are dealt out in turn, so that some may get none."""
    content_type: str | None = Field(None, max_length=256)
    """What a `sagemaker` script finds as the channel's `ContentType`."""


class Metric(Section):
    """A number to pick out of the script's output."""

    name: str = Field(min_length=1, max_length=255)
    """Its key in `status.metrics`, such as `validation-rmse`."""
    regex: str = Field(min_length=1, max_length=500)
    """A Python regular expression whose first group is the number. `#011` stands for a tab."""

    @field_validator("regex")
    @classmethod
    def _captures(cls, regex: str) -> str:
        try:
            groups = re.compile(regex).groups
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"must be a regular expression ({error})") from None
        if not groups:
            raise ValueError("must have the number in parentheses, as in loss=([0-9.]+)")
        return regex


class Master(Section):
    """Where worker 0 differs from the others, as Kubeflow's Master does."""

    command: Command | None = None
    """Used in place of `script.command`."""
    port: Port | None = None
    """Used in place of `script.port`."""
    template: dict[str, Any] | None = None
    """Used in place of `spec.template`."""


class Script(Section):
    """Runs your own program on every worker, in `spec.image`, which needs nothing but `/bin/sh`."""

    command: Command
    """The program and its arguments. No shell reads them."""
    convention: Literal["xgboost", "sagemaker", "kubeflow"] = "xgboost"
    """Whose environment variables and folders the program expects."""
    config_map: str | None = Field(None, min_length=1, max_length=253)
    """A ConfigMap whose files are copied to the working folder, `/opt/ml/code`."""
    source: Location | None = None
    """A folder, a file, or a tar or zip archive that is copied to the working folder, `/opt/ml/code`."""
    hyperparameters: dict[str, Any] = Field(default_factory=dict)
    """Appended to the command as `--key value`, sorted by key."""
    channels: dict[str, Channel] = Field(default_factory=dict, max_length=20)
    """The input data, by name."""
    metrics: list[Metric] = Field(default_factory=list, max_length=40)
    """Numbers to report, beside those in XGBoost's usual log lines."""
    grace_period_seconds: int = Field(15, ge=0, le=3600)
    """The time between SIGTERM and SIGKILL, when the script must stop."""
    port: Port = 9999
    """For `kubeflow`: `MASTER_PORT` and `WORKER_PORT`."""
    master: Master | None = None

    rules = (
        at_most_one("config_map", "source", message="set either configMap or source, not both"),
        Rule(
            "name a channel with up to 64 letters, digits, -, _ and ., starting with a letter or digit",
            f"self.channels.all(name, name.matches('{_CHANNEL_NAME}'))",
            lambda script: all(re.fullmatch(_CHANNEL_NAME, name) for name in script.channels),
        ),
    )

    @field_validator("channels")
    @classmethod
    def _differ_in_capitals(cls, channels: dict[str, Channel]) -> dict[str, Channel]:
        if len({name.upper().replace("-", "_").replace(".", "_") for name in channels}) < len(channels):
            raise ValueError("two names differ only in case or punctuation, and would share one variable")
        return channels

    @field_validator("hyperparameters")
    @classmethod
    def _fit_a_command_line(cls, values: dict[str, Any]) -> dict[str, Any]:
        for name, value in values.items():
            if not re.fullmatch(r"[^-=\s\0][^=\s\0]*", name):
                raise ValueError(f"{name!r} cannot be a name: leave out leading dashes, spaces and =")
            if "\0" in str(value):
                raise ValueError(f"{name} holds a NUL character, which no argument can")
        return values

    @property
    def has_code(self) -> bool:
        """Whether code is copied to the pod. Otherwise the program is in the image."""
        return bool(self.config_map or self.source)

    @property
    def inputs(self) -> list[str]:
        """Every location that the script's workers read."""
        return [*filter(None, [self.source]), *(channel.uri for channel in self.channels.values())]

    def processes(self, gpus: int) -> int:
        """How many processes of the script start on a worker with this many GPUs."""
        return max(1, gpus) if self.convention == "xgboost" else 1

    def on_worker(self, index: int) -> "Script":
        """The script as one worker runs it: worker 0 may have its own command and port."""
        master = self.master if index == 0 and self.master else Master()
        return self.replace(command=master.command or self.command, port=master.port or self.port)
