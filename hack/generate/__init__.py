"""Generates the CRDs and the field reference from the pydantic models, so that there is one definition."""

from pathlib import Path

import yaml

from hack.generate.crd import cron_definition, definition, run_definition
from hack.generate.reference import reference
from xgbjob_api.job import GROUP

ROOT = Path(__file__).parents[2]
_NOTICE = "Generated from api/xgbjob_api by `make generate`. Do not edit."


def generated_files() -> dict[Path, str]:
    job, cron, run = definition(), cron_definition(), run_definition()
    files = {ROOT / "docs/reference.md": f"<!-- {_NOTICE} -->\n" + reference(job, cron, run)}
    for crd in (job, cron, run):
        manifest = f"# {_NOTICE}\n" + yaml.safe_dump(crd, sort_keys=False, width=110)
        for folder in ("crds", "charts/xgboost-operator/files/crds"):
            files[ROOT / folder / f"{GROUP}_{crd['spec']['names']['plural']}.yaml"] = manifest
    return files
