"""Object stores and web servers, through obstore, which takes credentials from the environment.

obstore retries passing errors and no others. Its own messages run to many lines and quote whole
URLs, signatures included, so none is passed on as it is.
"""

import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import timedelta
from functools import cache
from typing import IO, Any, Self

import obstore
from obstore import exceptions, store

from xgbjob_worker.storage import regions
from xgbjob_worker.storage.files import File, FileChangedError, Reader, public

RETRIES: Any = {
    "max_retries": 10,
    "retry_timeout": timedelta(minutes=2),
    "backoff": {"init_backoff": timedelta(seconds=0.2), "max_backoff": timedelta(seconds=10), "base": 2},
}
STORES: dict[str, Any] = {"s3": store.S3Store, "gs": store.GCSStore, "az": store.AzureStore}
WEB = ("http", "https")


class Bucket:
    """One object or prefix in an object store, or one file on a web server."""

    def __init__(self, location: str) -> None:
        self.location = public(location)
        self._scheme, _, rest = location.partition("://")
        if self._scheme not in (*STORES, *WEB):
            raise OSError(f"cannot use a {self._scheme}:// location: use pvc, s3, gs, az, https or a path")
        bucket, _, key = rest.partition("/")
        self._key = "" if self._scheme in WEB else key.strip("/")
        with self._explained("open"):
            self._client = _connect(location if self._scheme in WEB else f"{self._scheme}://{bucket}")

    def write(self, data: bytes) -> None:
        with self._writing():
            self._client.call(obstore.put, self._key, data)

    def create(self, data: bytes) -> bool:
        """Writes the object unless there is one, and says whether it did."""
        with self._writing():
            try:
                self._client.call(obstore.put, self._key, data, mode="create")
            except (exceptions.AlreadyExistsError, exceptions.PreconditionError):
                return False
            except exceptions.GenericError as error:
                if "status code: 501" not in str(error):  # A store that has no conditional writes.
                    raise
                if self.stat():
                    return False
                self.write(data)
        return True

    def move(self, target: Self) -> None:
        """Renames an object within its bucket, where the server makes the copy."""
        try:
            with target._writing():
                self._client.call(obstore.copy, self._key, target._key)
        except OSError:
            with self._explained("read"):  # Not every server says that it is the source which is missing.
                self._client.call(obstore.head, self._key)
            raise
        self.delete()

    def prune(self) -> None:
        """Does nothing, since a prefix goes with its last object."""

    def read(self) -> bytes:
        with self._explained("read"):
            return bytes(self._client.call(obstore.get, self._key).bytes())

    def delete(self) -> None:
        with suppress(FileNotFoundError), self._explained("delete"):
            self._client.call(obstore.delete, self._key)

    def stat(self) -> File | None:
        """The file here, or None for a prefix or nothing."""
        with suppress(FileNotFoundError), self._explained("read"):
            if self._scheme in WEB:  # A signed URL is good for GET alone. The body is left unread.
                return _describe(self.location, self._client.call(obstore.get, "").meta)
            if self._key and (meta := self._client.call(obstore.head, self._key))["size"]:
                return _describe(self.location, meta)
        return None

    def children(self) -> tuple[dict[str, File], list[str]]:
        """The files by name, and the names of the prefixes."""
        if self._scheme in WEB:
            return {}, []
        with self._explained("list"):
            listing = self._client.call(obstore.list_with_delimiter, self._key or None)
        objects = {m["path"].rpartition("/")[2]: m for m in listing["objects"] if m["path"] != self._key}
        files = {name: _describe(f"{self.location.rstrip('/')}/{name}", m) for name, m in objects.items()}
        return files, [prefix.rpartition("/")[2] for prefix in listing["common_prefixes"]]

    def open(self, file: File) -> Reader:
        return _BucketReader(file, self)

    def fetch(self, file: File, span: tuple[int, int] | None) -> Iterator[bytes]:
        """Yields a `span` of `file`, or all of it. Raises FileChangedError unless it is still what it was."""
        with suppress(FileNotFoundError), self._explained("read"):
            answer = self._client.call(obstore.get, self._key, options={"range": span} if span else None)
            now = _describe(file.location, answer.meta)
            if (now.size, now.version) == (file.size, file.version):
                yield from map(bytes, answer.stream())
                return
        raise FileChangedError(file)

    def _writing(self) -> AbstractContextManager[None]:
        if self._scheme in WEB:
            raise OSError(f"cannot write {self.location}: a web address is for input only")
        return self._explained("write")

    @contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        """Turns obstore's errors into an OSError of one sentence."""
        try:
            yield
        except (exceptions.BaseError, OSError, ValueError) as error:
            kind, cause = diagnose(error)
            raise kind(f"cannot {verb} {self.location}: {cause}") from None


class _NoRangesError(OSError):
    """Raised when the server sends whole files only."""


class _BucketReader(Reader):
    """Reads by ranges. From a server that sends none, it downloads the whole file once."""

    def __init__(self, file: File, bucket: Bucket) -> None:
        super().__init__(file)
        self._bucket = bucket
        self._copy: IO[bytes] | None = None

    def _fetch(self, start: int, end: int) -> bytes:
        if self._copy is None:
            with suppress(_NoRangesError):
                return b"".join(self._bucket.fetch(self.file, (start, end)))
            self._copy = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the reader)
            self._copy.writelines(self._bucket.fetch(self.file, None))
            self._copy.flush()
        return os.pread(self._copy.fileno(), end - start, start)

    def close(self) -> None:
        if self._copy:
            self._copy.close()
        super().close()


class _Client:
    """obstore's client for a bucket or a web address, which follows an S3 bucket to its region."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._store = self._open()

    def call(self, operation: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """Calls one of obstore's functions with the store."""
        try:
            return operation(self._store, *arguments, **options)
        except exceptions.GenericError as error:
            scheme, _, bucket = self._url.partition("://")
            if not (scheme == "s3" and regions.may_be_wrong(error) and (region := regions.discover(bucket))):
                raise
        self._store = self._open(region=region)
        return operation(self._store, *arguments, **options)

    def _open(self, **config: str) -> Any:
        options: Any = {"timeout": timedelta(hours=1), "read_timeout": timedelta(seconds=60)}
        options["allow_http"] = not self._url.startswith("https://")  # An http:// endpoint is meant.
        kind = STORES.get(self._url.partition("://")[0], store.HTTPStore)
        return kind.from_url(self._url, client_options=options, retry_config=RETRIES, **config)


@cache
def _connect(url: str) -> _Client:
    """Returns this process's client for a bucket or a web address."""
    return _Client(url)


def _describe(location: str, meta: Any) -> File:
    version = (meta["e_tag"] or "").strip('"') or meta["last_modified"].isoformat()
    return File(
        location=location, size=meta["size"], version=version, modified=meta["last_modified"].timestamp()
    )


def diagnose(error: Exception) -> tuple[type[OSError], str]:
    """The kind of OSError for one of obstore's errors, and its cause in a few words. Most only have text."""
    text = str(error)
    headline = text.partition("\n\nDebug source")[0]
    status = re.search(r"status code: (\d{3}[ A-Za-z]*)", headline)
    code = status[1][:3] if status else ""
    passing = code >= "500" or code in ("408", "429")
    if not passing and (advice := _about_credentials(headline)):
        return PermissionError, advice
    denied = code in ("401", "403")
    if denied or isinstance(error, exceptions.PermissionDeniedError | exceptions.UnauthenticatedError):
        return PermissionError, "access was denied; check the credentials in envFrom or the service account"
    if "NoSuchBucket" in headline or "ContainerNotFound" in headline:
        return OSError, "there is no such bucket"
    if isinstance(error, FileNotFoundError | exceptions.NotFoundError):
        return FileNotFoundError, "there is no such file"
    if isinstance(error, exceptions.NotSupportedError) or "non-partial response" in headline:
        return _NoRangesError, "the server does not send parts of files"
    if "169.254.169.254" in headline or "metadata.google.internal" in headline:
        return PermissionError, "no credentials were found; give them in envFrom or the service account"
    if "redirect without LOCATION" in headline:
        return (
            OSError,
            "the bucket is in another region than the server; unset AWS_ENDPOINT_URL for Amazon S3",
        )
    if status:
        return ConnectionError if passing else OSError, f"the server answered {status[1].strip()}"
    if "InvalidCertificate" in text:
        return OSError, "the server's certificate is not trusted; name its authority in SSL_CERT_FILE"
    cause = re.sub(r"https?://\S+", lambda url: public(url[0]), headline.splitlines()[0])
    return ConnectionError if "HTTP error" in headline else OSError, cause[:300]


def _about_credentials(headline: str) -> str | None:
    """What to do about an error that Google's or Azure's credentials have caused."""
    if "Unable to decode service account file" in headline:
        kind = re.search(r"unknown variant `(\w+)`", headline)
        what = (
            f"of type {kind[1]}" if kind else "no service account's key, but perhaps an external_account file"
        )
        return (
            f"Google's credentials are {what}, which is not supported; give a service account's key, "
            "or on GKE use workload identity with no credentials file"
        )
    if "MicrosoftAzure" not in headline:
        return None
    if "Account must be specified" in headline:
        return "no storage account is named; set AZURE_STORAGE_ACCOUNT_NAME"
    if refusal := re.search(r"AADSTS\d+", headline):
        return (
            f"Microsoft Entra ID gave no token ({refusal[0]}); check the client id, and for workload "
            "identity that a federated credential names this namespace and service account"
        )
    if "token request" in headline and "/oauth2/v2.0/token" not in headline:
        return (
            "no credentials were found; give them in envFrom, or for workload identity give the job the "
            'label azure.workload.identity/use: "true" and a service account that has a client id'
        )
    return None
