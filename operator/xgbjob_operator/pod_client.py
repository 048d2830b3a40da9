"""The HTTP client for a job's pods, which reaches them directly or through the API server's proxy."""

import asyncio
from collections.abc import Callable
from http import HTTPStatus

import aiohttp

from xgbjob_api.base import Record
from xgbjob_api.protocol.report import TOKEN_HEADER
from xgbjob_operator.kube import Body
from xgbjob_operator.kube.client import Api
from xgbjob_operator.observed.children import Pod
from xgbjob_operator.resources.launch import pod_url

_LARGEST_ANSWER = 8 << 20


class PodError(Exception):
    """The pod did not answer in time, or not with 200."""


class PodClient:
    """Posts messages to trackers and to function hosts. `refused` is told of a pod that rejects its token."""

    def __init__(self, api: Api, *, direct: bool, refused: Callable[[Pod], None]) -> None:
        self._api, self._direct, self._refused = api, direct, refused
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), auto_decompress=False)

    async def post(
        self, pod: Pod, port: int, path: str, token: str, message: Record, timeout: float
    ) -> bytes:
        """Returns the answer. Raises PodError, or ApiError if the API server in between is down."""
        headers, body = {TOKEN_HEADER: token}, message.document()
        try:
            async with asyncio.timeout(timeout):
                if self._direct:
                    code, data = await self._post(f"{pod_url(pod.ip or '', port)}{path}", body, headers)
                else:
                    target = f"{pod.replica.name}:{port}"
                    code, data = await self._api.post_to_pod(pod.namespace, target, path, body, headers)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise PodError(repr(error)) from error
        if code == HTTPStatus.UNAUTHORIZED and not data:  # The API server's own refusal has a body.
            self._refused(pod)
        if code != 200:
            raise PodError(f"HTTP {code}")
        return data

    async def close(self) -> None:
        await self._session.close()

    async def _post(self, url: str, body: Body, headers: dict[str, str]) -> tuple[int, bytes]:
        async with self._session.post(url, json=body, headers=headers, allow_redirects=False) as answer:
            if answer.content_length is None or answer.content_length > _LARGEST_ANSWER:
                raise PodError(f"an answer of {answer.content_length} bytes")
            return answer.status, await answer.read()
