"""Finds the region of an S3 bucket, which obstore does not: it signs for one region, and is turned away."""

import os
import re
from contextlib import suppress
from email.message import Message
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.request import Request, urlopen

_SECONDS = 10
_ENDPOINTS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")


def may_be_wrong(error: Exception) -> bool:
    """Whether S3 has answered as it does for another region. To a HEAD request it gives only the status."""
    return "redirect without LOCATION" in str(error) or "status code: 400" in str(error)


def discover(bucket: str) -> str | None:
    """Asks the configured server for a bucket's region, which S3 tells even when it denies the request."""
    headers = Message()
    with suppress(OSError, HTTPException):
        try:
            with urlopen(Request(address(bucket), method="HEAD"), timeout=_SECONDS) as answer:
                headers = answer.headers
        except HTTPError as refusal:
            with refusal:
                headers = refusal.headers
    region = headers.get("x-amz-bucket-region", "")
    return region if re.fullmatch("[a-z0-9-]+", region) else None  # It becomes part of a host name.


def address(bucket: str) -> str:
    """The bucket's URL at the server that obstore tries first."""
    if endpoint := next(filter(None, map(os.environ.get, _ENDPOINTS)), None):
        names_bucket = os.environ.get("AWS_VIRTUAL_HOSTED_STYLE_REQUEST", "").lower() in ("true", "1")
        return endpoint if names_bucket else f"{endpoint.rstrip('/')}/{bucket}"
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
    return f"https://s3.{region}.amazonaws.com/{bucket}"
