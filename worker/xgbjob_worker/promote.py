"""`python -m xgbjob_worker.promote TO` prints the promotions as JSON, or with `--current` only the latest.

With `--restore NUMBER` or `--from OUTPUT` it first moves the pointer. The `xgbjob` command runs this here, or
in a pod that has the claim.
"""

import argparse
import sys

from xgbjob_worker.output.commit import REPORT, Snapshot, digest
from xgbjob_worker.output.model_file import MODEL
from xgbjob_worker.output.promoted import Pointer, PromotedModels, new_model_folder
from xgbjob_worker.output.promotion import model_files
from xgbjob_worker.output.published import SCHEMA, results
from xgbjob_worker.storage import Folder, public


def restore(models: PromotedModels, number: int) -> None:
    """Makes the model of an earlier promotion the current one, once it is seen to be whole."""
    current, earlier = models.current(), models.get(number)
    if current is None or earlier is None:
        raise OSError(f"{public(models.folder.uri)} has no promotion {number}")
    folder = models.folder / earlier.model
    if digest(folder.read(MODEL)) != earlier.sha256 or not folder.find([SCHEMA]):
        raise OSError(f"{public(folder.uri)} is no longer the model that was promoted")
    if earlier.model != current.model:
        same = earlier.model_dump(include={"model", "sha256", "job", "uid"})
        _require_moved(models.add(Pointer(number=current.number + 1, restores=number, **same)))


def adopt(models: PromotedModels, output: Folder) -> None:
    """Makes a copy of a training's output the current model, with no comparison."""
    if models.folder.find([REPORT, MODEL]):
        raise OSError(f"{public(models.folder.uri)} is a job's output: name a folder of its own")
    snapshot = Snapshot(output)
    summary = next((result.summary for result in results(snapshot) if result.report == REPORT), None)
    if summary is None or summary.task != "train" or summary.model is None:
        raise OSError(f"{public(output.uri)} is not the output of a train job that has succeeded")
    files = dict(model_files(snapshot.read))
    if digest(files[MODEL]) != summary.model.sha256 or not snapshot.is_current():
        raise OSError(f"the model in {public(output.uri)} is not the one that its report tells of")
    current, job = models.current(), summary.job
    number = current.number + 1 if current else 1
    name = new_model_folder(number, job.name, job.uid)
    pointer = Pointer(number=number, model=name, sha256=summary.model.sha256, job=job.name, uid=job.uid)
    _require_moved(models.add(pointer, files.items()))


def _require_moved(moved: bool) -> None:
    if not moved:
        raise OSError("another model was promoted just now, and stays: look at the history, and try again")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("to")
    parser.add_argument("--restore", type=int)
    parser.add_argument("--from", dest="output")
    parser.add_argument("--current", action="store_true")
    arguments = parser.parse_args()
    models = PromotedModels(Folder(arguments.to))
    try:
        if arguments.restore is not None:
            restore(models, arguments.restore)
        elif arguments.output:
            adopt(models, Folder(arguments.output))
        for pointer in filter(None, [models.current()]) if arguments.current else models.history():
            print(pointer.model_dump_json(exclude_none=True))
    except OSError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
