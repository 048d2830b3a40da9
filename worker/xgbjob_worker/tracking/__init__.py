"""`spec.tracking`: the recorder, a child of the tracker and the only process that imports MLflow."""

INSTALL = "install the extra `mlflow`, as with `pip install mlflow-skinny`"


def is_installed() -> bool:
    """Whether MLflow's client is. A search for the module would also find an output's `mlflow/` folder."""
    from importlib.metadata import distributions

    return any(distributions(name="mlflow-skinny"))
