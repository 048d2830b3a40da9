"""The folders that a script shares with our agent, which runs beside it."""

from xgbjob_api.spec import Script

HOME = "/opt/ml"
HOME_VARIABLE = "XGBJOB_SCRIPT_HOME"
"""Tells an agent that the script's container is beside it. Without it, the agent starts the script itself."""
CONFIG_MAP = "/var/run/xgbjob-code"
"""Where the agent finds `script.configMap`."""

CODE = "code"
MODEL = "model"
CHECKPOINTS = "checkpoints"
OUTPUT = "output"
CONFIG = "input/config"
DATA = "input/data"
AGENT = "xgbjob"
LAUNCHER = f"{AGENT}/keeper.sh"
"""The program of the script's container, which the agent puts there. Released pods run it by this name."""
HOSTS = "hosts"
"""The file in the scratch folder that a `sagemaker` script has as /etc/hosts."""


def shared(script: Script) -> list[str]:
    """The shared folders. Each is mounted by itself, so the rest of the image's /opt/ml stays visible."""
    channels = [f"{DATA}/{name}" for name in sorted(script.channels)]
    return [AGENT, MODEL, CHECKPOINTS, OUTPUT, CONFIG, *channels, *[CODE] * script.has_code]
