"""What scripts use of `sagemaker_containers.entry_point`."""

import json
import os
import socket


def _wait_hostname_resolution() -> None:
    """Resolves every host's name. There is no wait, since all have theirs before any script starts."""
    for host in json.loads(os.environ["SM_HOSTS"]):
        socket.getaddrinfo(host, None)
