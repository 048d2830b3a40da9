"""Issues the keys of one federated job. Only supervisors import this, so workers need no `cryptography`.

The authority's key lives for one call and is never written down, so nobody can add a party later.
"""

import ipaddress
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from xgbjob_api.protocol.federation import AUTHORITY_FILE, CERTIFICATE_FILE, KEY_FILE, items

_CLOCK_SKEW = timedelta(days=1)
_LIFE = timedelta(days=5 * 365)
"""Long, because they cannot be renewed, and open nothing once the job is gone."""


def issue(uid: str, parties: Sequence[str], hosts: Sequence[str]) -> dict[str, str]:
    """New keys and certificates as PEM, named as in `federation.items`. The server's is for `hosts`."""
    authority = _Authority(f"xgbjob {uid}")
    names = x509.SubjectAlternativeName([_host(host) for host in dict.fromkeys(hosts)])
    # A party's certificate cannot serve, so no party can pose as the tracker.
    holders: dict[str | None, list[x509.ExtensionType]] = {
        None: [x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), names],
        **{party: [x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])] for party in parties},
    }
    issued = {}
    for party, extensions in holders.items():
        key, item = ec.generate_private_key(ec.SECP256R1()), items(party)
        leaf = x509.BasicConstraints(ca=False, path_length=None)
        issued[item[AUTHORITY_FILE]] = authority.certificate
        issued[item[CERTIFICATE_FILE]] = authority.sign(party or "xgbjob tracker", key, [leaf, *extensions])
        issued[item[KEY_FILE]] = key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        ).decode()
    return issued


class _Authority:
    """A self-signed certificate authority, whose key is only in memory."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._key = ec.generate_private_key(ec.SECP256R1())
        signs_certificates = x509.KeyUsage(False, False, False, False, False, True, False, False, False)
        root = x509.BasicConstraints(ca=True, path_length=0)
        self.certificate = self.sign(name, self._key, [root, signs_certificates])

    def sign(self, name: str, key: ec.EllipticCurvePrivateKey, extensions: list[x509.ExtensionType]) -> str:
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            issuer_name=_subject(self._name),
            subject_name=_subject(name),
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - _CLOCK_SKEW,
            not_valid_after=now + _LIFE,
        )
        for extension in (
            *extensions,
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ):
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        return builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()


def _subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
