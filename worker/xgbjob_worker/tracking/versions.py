"""The job's version of a registered model, and the alias `champion`."""

from collections.abc import Callable, Mapping

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from xgbjob_worker.tracking.runs import JobRun, paged

CHAMPION = "champion"
PROMOTED_AS = "xgbjob.promotedAs"
"""A version's tag with the folder in `promote.to` that holds its model."""


def register(client: MlflowClient, name: str, run: JobRun, path: str, tags: Mapping[str, str]) -> str:
    """Returns the run's one version, which is made if there is none."""

    def own() -> list[str]:
        found = paged(client.search_model_versions, f"run_id = '{run.id}'")
        return sorted((str(version.version) for version in found if version.name == name), key=int)

    if not (versions := own()):
        try:
            client.create_registered_model(name)
        except MlflowException as error:  # A user may have the right to add versions, and to make no model.
            if error.error_code not in ("RESOURCE_ALREADY_EXISTS", "PERMISSION_DENIED"):
                raise
        source = f"{run.artifact_uri}/{path}"
        made = client.create_model_version(name, source, run.id, dict(tags), await_creation_for=0)
        versions = own() or [str(made.version)]
    for twin in versions[1:]:
        client.delete_model_version(name, twin)
    return versions[0]


def follow_pointer(client: MlflowClient, name: str, current: Callable[[], str | None]) -> None:
    """Gives the alias to the version of the model that is current now, which need not be this job's.

    MLflow cannot set an alias conditionally. So the pointer is read again afterwards, and a job that has
    overwritten a later one's alias puts it back. A model that has no version yet gets it from its own job.
    """
    followed = None
    while (model := current()) != followed:
        followed = model
        found = paged(client.search_model_versions, f"tags.`{PROMOTED_AS}` = '{promoted_as(model or '')}'")
        if versions := [int(version.version) for version in found if version.name == name]:
            client.set_registered_model_alias(name, CHAMPION, str(min(versions)))


def promoted_as(folder: str) -> str:
    """The folder's own name, which is the same however `promote.to` is spelt."""
    return folder.rstrip("/").rpartition("/")[2]
