"""The script's folders: under /opt/ml in a pod, and under the worker's scratch folder anywhere else."""

import os
import shutil
from pathlib import Path

from xgbjob_api.protocol import script_folders as names
from xgbjob_api.spec import Script


class Folders:
    """Makes the folders that a script and its agent share, and knows their paths."""

    def __init__(self, script: Script, scratch: Path) -> None:
        self.in_pod = names.HOME_VARIABLE in os.environ
        self.home = home = Path(os.environ.get(names.HOME_VARIABLE, scratch / "ml"))
        self.code = home / names.CODE
        self.model = home / names.MODEL
        self.checkpoints = home / names.CHECKPOINTS
        self.output = home / names.OUTPUT
        self.output_data = self.output / "data"
        self.output_intermediate = self.output / "intermediate"
        self.failure = self.output / "failure"
        self.config = home / names.CONFIG
        self.data = home / names.DATA
        self.agent = home / names.AGENT
        self.rpc = self.agent / "desk"
        """Where the script and its agent leave each other requests and answers."""
        self.hosts = scratch.parent / names.HOSTS
        if self.in_pod:
            os.umask(0o002)  # The script may be another user, but it is in the pod's group.
        for name in names.shared(script):
            (home / name).mkdir(parents=True, exist_ok=True)
        self._copy_modules(script)

    def results_of(self, process: int) -> tuple[Path, Path]:
        """A process's model folder and output folder. In a shared one, it could overwrite another's files."""
        own = self.output / f"process-{process}"
        return (own / "model", own / "data") if process else (self.model, self.output_data)

    def reset(self, processes: int) -> None:
        """Empties the folders that a script writes to."""
        for folder in (self.model, self.checkpoints, self.output, self.rpc):
            empty(folder)
        self.output_intermediate.mkdir()
        for process in range(processes):
            for folder in self.results_of(process):
                folder.mkdir(parents=True, exist_ok=True)

    def _copy_modules(self, script: Script) -> None:
        """Copies `python-path/` to where the script can import from it."""
        withheld = ["__pycache__", *["sagemaker_*"] * (script.convention != "sagemaker")]
        modules = Path(__file__).with_name("python-path")
        shutil.copytree(modules, self.agent / modules.name, ignore=shutil.ignore_patterns(*withheld))


def empty(folder: Path) -> None:
    """Deletes all that a folder holds. The folder itself stays, since it may be a mount."""
    folder.mkdir(exist_ok=True)
    for path in folder.iterdir():
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()


def files_in(folder: Path, *, linked_folders: bool = False) -> dict[str, Path]:
    """Lists the files under a folder, by relative name.

    A link to a file counts as that file. A link that leads in a circle is left out.
    """
    paths = []
    for parent, folders, files in os.walk(folder, followlinks=linked_folders):
        here = Path(parent)
        paths += [here / name for name in files]
        if linked_folders:
            passed = [each.resolve() for each in (here, *here.parents) if each.is_relative_to(folder)]
            inner = ((name, (here / name).resolve()) for name in folders)
            folders[:] = [name for name, real in inner if not any(p.is_relative_to(real) for p in passed)]
    return {str(path.relative_to(folder)): path for path in sorted(paths) if path.is_file()}
