"""Mutual TLS between parties and their tracker. Each side trusts the job's own authority, and no other."""

import logging
import math
import socket
import ssl
import time
from pathlib import Path

from xgbjob_api.protocol.federation import AUTHORITY_FILE, CERTIFICATE_FILE, KEY_FILE
from xgbjob_api.retry import Backoff
from xgbjob_worker.protocol import Dismissed, RankId
from xgbjob_worker.rank.tracker_client import TrackerClient

log = logging.getLogger(__name__)

HANDSHAKE_SECONDS = 5
_SECONDS_BETWEEN_WARNINGS = 30
_WRONG_NAME = (62, 64)
"""OpenSSL's codes for a certificate of another host name or address."""
_OTHER_AUTHORITY = (7, 18, 19, 20, 21)
_REFUSALS = ("TLSV1_ALERT_UNKNOWN_CA", "SSLV3_ALERT_UNSUPPORTED_CERTIFICATE", "SSLV3_ALERT_BAD_CERTIFICATE")
_ANOTHER_JOB = (
    "this party's certificate is from another job, such as an earlier one of the same name. "
    "Ask for a new invitation"
)


def context(keys: Path, *, server: bool) -> ssl.SSLContext:
    """Builds one side's TLS settings from its folder of keys. Raises OSError unless all three are sound."""
    purpose = ssl.Purpose.CLIENT_AUTH if server else ssl.Purpose.SERVER_AUTH
    secured = ssl.create_default_context(purpose, cafile=keys / AUTHORITY_FILE)
    secured.load_cert_chain(keys / CERTIFICATE_FILE, keys / KEY_FILE)
    secured.verify_mode = ssl.CERT_REQUIRED
    secured.minimum_version = ssl.TLSVersion.TLSv1_3
    return secured


class TlsTrackerClient(TrackerClient):
    """A party's client for the tracker. Raises Dismissed if either side refuses the other's certificate."""

    meets_peers = False
    connect_seconds = HANDSHAKE_SECONDS
    retry = Backoff(first=0.15, longest=0.15)
    timeout = math.inf
    """For how many seconds the tracker may be out of reach before the job is taken to be gone."""

    def __init__(self, url: str, keys: Path, identity: RankId) -> None:
        self._context = context(keys, server=False)
        super().__init__(url, self._context, identity)
        self._warn_at = time.monotonic() + HANDSHAKE_SECONDS
        self._silent_since = math.inf

    def knock(self, port: int) -> None:
        """Tries a TLS handshake on another port of the tracker. Raises OSError unless it succeeds."""
        host = self.address.hostname
        with socket.create_connection((host, port), HANDSHAKE_SECONDS) as connection:
            self._context.wrap_socket(connection, server_hostname=host).close()

    def _on_connected(self) -> None:
        self._silent_since = math.inf

    def _on_unreachable(self, cause: OSError) -> None:
        """Gives up if a certificate was refused or `timeout` has passed, and otherwise warns now and then."""
        if refusal := _refusal(cause):
            raise Dismissed(f"Refused at {self.address.netloc}: {refusal}.")
        self._silent_since = since = min(self._silent_since, time.monotonic())
        if time.monotonic() - since > self.timeout:
            raise Dismissed(
                f"No answer from the tracker at {self.address.netloc} for {self.timeout:g} s ({cause}). "
                "The job may have ended, been deleted or been suspended: ask its owner, and join again."
            )
        if time.monotonic() > self._warn_at:
            self._warn_at = time.monotonic() + _SECONDS_BETWEEN_WARNINGS
            log.warning("No answer from the tracker at %s (%s); still trying", self.address.netloc, cause)


def _refusal(error: Exception) -> str | None:
    """Explains an error that says that one side refused the other's certificate. None for any other."""
    if not isinstance(error, ssl.SSLCertVerificationError):
        return _ANOTHER_JOB if isinstance(error, ssl.SSLError) and error.reason in _REFUSALS else None
    if error.verify_code in _WRONG_NAME:
        return "the tracker's certificate is not for this name. Dial one of federated.expose.names"
    return _ANOTHER_JOB if error.verify_code in _OTHER_AUTHORITY else error.verify_message
