"""How a supervisor tells an agent what a script's pod gives the script, which counts in its fingerprint.

The agent gets each of the script's variables once more, under a prefix. So it knows their values without
a right to read Secrets and ConfigMaps, and can tell them from those that an image or a webhook sets.
"""

PREFIX = "XGBJOB_ENV_"
MASTER_PREFIX = "XGBJOB_MASTER_ENV_"
"""For worker 0's, if it has a template of its own."""
CONFIG_MAP_MARK = "CONFIG_"
"""Goes before either prefix, for a value from a ConfigMap. Unlike a Secret's, it must not change in a job."""
TEMPLATE_VARIABLE = "XGBJOB_TEMPLATE"
"""A digest of what the templates give the script's container, if they give it anything."""

CREDENTIALS = frozenset({
    "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "GOOGLE_SERVICE_ACCOUNT_KEY",
    "GOOGLE_APPLICATION_CREDENTIALS", "AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_SAS_KEY",
    "AZURE_CLIENT_SECRET",
})  # fmt: skip
"""These open the job's storage, are rotated, and decide nothing."""
