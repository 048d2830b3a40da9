import json
import tomllib
from typing import Any

import pytest
import yaml
from pydantic import Field

import xgbjob_api
from hack.generate import ROOT, generated_files
from hack.generate.schema import ANYTHING, INT_OR_STRING, structural
from xgbjob_api.base import Section


def test_generated_files_are_fresh():
    stale = [str(path) for path, text in generated_files().items() if path.read_text() != text]
    assert not stale, "run `make generate`"


def test_no_crd_holds_a_priority_of_zero():
    """The API server drops it, and Argo CD then finds the CRD out of sync for ever."""
    assert not [str(path) for path, text in generated_files().items() if "priority: 0" in text]


def test_each_crd_fits_the_annotation_of_a_client_side_apply():
    crds = [yaml.load(path.read_text(), yaml.CSafeLoader) for path in ROOT.glob("crds/*.yaml")]
    assert max(len(json.dumps(crd)) for crd in crds) < 256 << 10


class Inner(Section):
    """From the class."""

    share: float = Field(0.5, gt=0)
    """A share."""


class Outer(Section):
    inner: Inner = Field(default_factory=Inner)
    column: int | str | None = None
    """A column."""
    free: dict[str, Any]
    """Anything."""


def test_schema_is_structural():
    share = {"description": "A share. Default: `0.5`.", "type": "number", "default": 0.5}
    assert structural(Outer, written_by_users=True) == {
        "type": "object",
        "required": ["free"],
        "properties": {
            "inner": {
                "description": "From the class.",
                "type": "object",
                "default": {},
                "properties": {"share": share | {"minimum": 0, "exclusiveMinimum": True}},
            },
            "column": {"description": "A column.", INT_OR_STRING: True},
            "free": {"description": "Anything.", "type": "object", ANYTHING: True},
        },
    }


class Undocumented(Section):
    count: int = 1


class Inexpressible(Section):
    pair: set[int]
    """No duplicates."""


@pytest.mark.parametrize(
    ("model", "complaint"), [(Undocumented, "count needs a docstring"), (Inexpressible, "uniqueItems")]
)
def test_generator_refuses_to_lose_anything(model, complaint):
    with pytest.raises(ValueError, match=complaint):
        structural(model, written_by_users=True)


def names(lines):
    return {line.split("=")[0].rstrip(">").lower() for line in lines if line and line[0] not in "#-"}


@pytest.mark.parametrize("path", ["operator/requirements.txt", "worker/requirements/base.txt"])
def test_images_install_only_pinned_dependencies_of_the_project(path):
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    project = names([*declared["dependencies"], *declared["optional-dependencies"]["mlflow"]])
    pinned = names((ROOT / "constraints.txt").read_text().splitlines())
    assert names((ROOT / path).read_text().splitlines()) <= project & pinned


def test_the_packages_for_scripts_are_pinned():
    pinned = names((ROOT / "constraints.txt").read_text().splitlines())
    assert names((ROOT / "worker/script-requirements.txt").read_text().splitlines()) <= pinned


def test_chart_names_the_images_of_this_version():
    chart = yaml.safe_load((ROOT / "charts/xgboost-operator/Chart.yaml").read_text())
    assert chart["appVersion"] == xgbjob_api.__version__
