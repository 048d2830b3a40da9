"""The commands of docs/tutorial.md, run as a reader would run them."""

import os
import re
import sys
from pathlib import Path

import pandas as pd
import pytest
import xgboost

from tests.cluster.driver import ROOT, run


def commands():
    """The shell blocks of the page's numbered steps, as one script."""
    steps = (ROOT / "docs/tutorial.md").read_text().partition("\n## 1. ")[2]
    return "".join(re.findall(r"^```sh\n(.*?)^```$", steps, re.MULTILINE | re.DOTALL))


@pytest.fixture
def readers_shell(namespace, tmp_path):
    """The variables of a shell that is set up as the page asks, with the test's namespace as its default."""
    kubeconfig = tmp_path / "kubeconfig"
    kubeconfig.write_text(namespace.kubectl("config", "view", "--minify", "--flatten"))
    env = os.environ | {
        "KUBECONFIG": str(kubeconfig),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    run("kubectl", "config", "set-context", "--current", "--namespace", namespace.name, env=env)
    return env


def test_the_tutorial_goes_from_a_csv_file_to_predictions(namespace, readers_shell, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    printed = run("env", "-C", tmp_path, "bash", "-eu", "-c", commands(), env=readers_shell).stdout

    model = tmp_path / "trained/model/model.ubj"
    assert model.read_bytes() == (tmp_path / "local/model/model.ubj").read_bytes()

    rows = pd.read_csv(tmp_path / "data/new.csv")
    features = rows.astype(dict.fromkeys(["weekday", "carrier", "origin", "dest"], "category"))
    expected = xgboost.Booster(model_file=model).inplace_predict(features)
    scored = pd.read_parquet(tmp_path / "scored/predictions")
    assert scored["probability"].tolist() == pytest.approx(expected.tolist())
    assert scored["prediction"].tolist() == (expected > 0.5).tolist()
    kept = ["carrier", "origin", "dest"]
    assert scored[kept].to_numpy().tolist() == rows[kept].to_numpy().tolist()
    assert printed.count("'probability': ") == 3
    assert not namespace.list("xgbjob")
