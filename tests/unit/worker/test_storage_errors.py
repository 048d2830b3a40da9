"""How storage errors are told apart, and which of them fail a job.

obstore's messages were recorded from 0.12.1, against SeaweedFS and a web server. Bodies and debug dumps are
cut short.
"""

import pytest
from obstore.exceptions import GenericError, NotSupportedError, PermissionDeniedError

from xgbjob_api.reasons import Reason
from xgbjob_worker.errors import JobError
from xgbjob_worker.storage import File, FileChangedError
from xgbjob_worker.storage.bucket import diagnose
from xgbjob_worker.storage.errors import fails_job, fetching

GET = "Error performing GET http://127.0.0.1:39297/tests/a?sig=secret in 13.618857ms"
ANSWERED = f"{GET} - Server returned non-2xx status code:"
UNANSWERED = f"{GET} - HTTP error: error sending request"
LISTING = "Generic S3 error: Error performing list request:"
XML = '<?xml version="1.0" encoding="UTF-8"?>\n<Error><Code>{}</Code></Error>'.format
DEBUG = '\n\nDebug source:\nGeneric {\n    store: "S3",\n'
FORBIDDEN = f"{ANSWERED} 403 Forbidden: {XML('SignatureDoesNotMatch')}{DEBUG}"

RECORDED = {
    "no key": (
        FileNotFoundError(f"Object at location a not found: {ANSWERED} 404 Not Found: {XML('NoSuchKey')}"),
        *(FileNotFoundError, "there is no such file"),
    ),
    "no bucket": (
        GenericError(f"{LISTING} {ANSWERED} 404 Not Found: {XML('NoSuchBucket')}{DEBUG}"),
        *(OSError, "there is no such bucket"),
    ),
    "denied": (
        PermissionDeniedError(
            f"The operation lacked the necessary privileges to complete for path a: {FORBIDDEN}"
        ),
        *(PermissionError, "access was denied"),
    ),
    "denied a listing": (GenericError(f"{LISTING} {FORBIDDEN}"), PermissionError, "access was denied"),
    "down": (
        GenericError(f"Generic S3 error: {UNANSWERED}{DEBUG}"),
        *(ConnectionError, "GET http://127.0.0.1:39297/tests/a in"),
    ),
    "no credentials": (  # The message before, with the address that the search for credentials ends at.
        GenericError(f"Generic S3 error: {UNANSWERED}".replace("127.0.0.1:39297", "169.254.169.254")),
        *(PermissionError, "no credentials were found"),
    ),
    "overloaded": (
        GenericError(f"Generic HTTP error: {ANSWERED} 503 Service Unavailable: <!DOCTYPE HTML>\n{DEBUG}"),
        *(ConnectionError, "the server answered 503 Service Unavailable"),
    ),
    "throttled": (
        GenericError(f"Generic HTTP error: {ANSWERED} 429 Too Many Requests: <!DOCTYPE HTML>\n{DEBUG}"),
        *(ConnectionError, "the server answered 429 Too Many Requests"),
    ),
    "refused": (
        GenericError(f"Generic HTTP error: {ANSWERED} 400 Bad Request: <!DOCTYPE HTML>\n{DEBUG}"),
        *(OSError, "the server answered 400 Bad Request"),
    ),
    "untrusted": (
        GenericError(f"Generic HTTP error: {UNANSWERED}{DEBUG} error: InvalidCertificate(\n UnknownIssuer,"),
        *(OSError, "certificate is not trusted"),
    ),
}


@pytest.mark.parametrize(("error", "kind", "words"), RECORDED.values(), ids=RECORDED)
def test_obstores_errors_get_a_kind_and_one_line_without_secrets(error, kind, words):
    found, cause = diagnose(error)
    assert found is kind
    assert words in cause
    assert "secret" not in cause
    assert "\n" not in cause


def test_a_server_without_ranges_is_no_outage():
    kind, cause = diagnose(NotSupportedError("Operation not supported: Range request not supported by "))
    assert not issubclass(kind, ConnectionError)
    assert cause == "the server does not send parts of files"


@pytest.mark.parametrize(
    ("error", "reason", "message"),
    [
        (FileNotFoundError("gone"), Reason.DATA_NOT_FOUND, "data.train: gone"),
        (PermissionError("denied"), Reason.ACCESS_DENIED, "data.train: denied"),
        (IsADirectoryError("a folder"), Reason.DATA_UNREADABLE, "data.train: a folder"),
        (
            FileChangedError(File(location="a.csv", size=1, version="1")),
            Reason.DATA_CHANGED,
            "a.csv was changed or removed after the job started: "
            "run the job again once the files are at rest",
        ),
    ],
)
def test_a_lasting_error_in_an_input_fails_the_job(error, reason, message):
    with pytest.raises(JobError) as caught, fetching("data.train"):
        raise error
    assert (caught.value.reason, str(caught.value)) == (reason, message)


def test_any_other_lasting_error_fails_the_job_for_the_callers_reason():
    with pytest.raises(JobError) as caught, fails_job(Reason.OUTPUT_UNWRITABLE, "No output"):
        raise PermissionError("denied")
    assert (caught.value.reason, str(caught.value)) == (Reason.OUTPUT_UNWRITABLE, "No output: denied.")


def test_an_outage_fails_no_job():
    with pytest.raises(ConnectionError), fails_job(Reason.OUTPUT_UNWRITABLE, ""), fetching("data.train"):
        raise ConnectionError
