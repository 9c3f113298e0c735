"""One attempt at an HTTP endpoint: the signed request, and what its answer means."""

import asyncio
import base64
import hashlib
import hmac
import os
import time
from types import SimpleNamespace
from typing import Any

import aiohttp
from yarl import URL

from kvstore.api.json_values import from_json, to_json
from kvstore.leading.pushes import PushDelivery, Verdict
from kvstore_client import limits
from kvstore_client.errors import Invalid
from kvstore_client.values import decode_value
from kvstore_client.workflows import Command
from kvstore_client.workflows.runs import encode_payload

MOST_SECONDS = 60
MOST_ANSWER_BYTES = 64 * limits.KIB

_SHARE_OF_VISIBILITY = 0.8  # the rest is for logging the outcome
_CONFLICT, _GONE = 409, 410


class Poster:
    def __init__(self, cluster_id: str) -> None:
        self._cluster_id = cluster_id
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),  # the sender bounds them
            cookie_jar=aiohttp.DummyCookieJar(),  # one namespace's must not go with another's
            timeout=aiohttp.ClientTimeout(),
            headers={"User-Agent": "kvstore", "Accept-Encoding": "identity"},
            auto_decompress=False,
            trust_env=False,
        )

    async def post(self, delivery: PushDelivery) -> Verdict:
        try:
            body = to_json(_payload(delivery))
        except Invalid as error:
            return Verdict(str(error))
        seconds = min(MOST_SECONDS, delivery.timeout_ms / 1000 * _SHARE_OF_VISIBILITY)
        try:
            async with (
                asyncio.timeout(seconds),
                self._session.post(
                    URL(delivery.url, encoded=True),  # exactly the text that was allowed
                    data=aiohttp.BytesPayload(body, content_type="application/json"),
                    headers=self._signed(delivery, body),
                    allow_redirects=False,
                ) as answer,
            ):
                return await _judge(delivery, answer)
        except TimeoutError:
            return Verdict(f"no answer within {seconds:g} s")
        except aiohttp.ClientSSLError:
            return Verdict("cannot connect: the TLS handshake or the certificate is bad")
        except aiohttp.ClientConnectorError as error:
            number = error.errno or 0
            return Verdict(
                f"cannot connect: {os.strerror(number) if number > 0 else error.strerror}"
            )

    def _signed(self, delivery: PushDelivery, body: bytes) -> dict[str, str]:
        """As Standard Webhooks specifies. The id is the same for every attempt and leader."""
        topic_id, group_id, _, message_id = delivery.receipt
        subject = f"{self._cluster_id} {topic_id} {group_id} {message_id}".encode()
        webhook_id, now = f"msg_{hashlib.sha256(subject).hexdigest()[:32]}", int(time.time())
        key = base64.b64decode(delivery.secret.removeprefix("whsec_"))
        signature = hmac.digest(key, f"{webhook_id}.{now}.".encode() + body, "sha256")
        return {
            "webhook-id": webhook_id,
            "webhook-timestamp": str(now),
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }


def _payload(delivery: PushDelivery) -> Any:
    body = delivery.body
    value = decode_value(body.value)
    if delivery.is_step:
        message: Any = SimpleNamespace(headers=body.headers, value=value, attempt=delivery.attempt)
        return Command.of(message)
    return {
        "type": delivery.topic,
        "id": delivery.id,
        "key": body.key.decode(errors="replace") or None,
        "headers": body.headers,
        "data": value,
    }


async def _judge(delivery: PushDelivery, answer: aiohttp.ClientResponse) -> Verdict:
    status, succeeded = answer.status, 200 <= answer.status < 300
    if delivery.is_step and delivery.body.headers["phase"] == "action":
        if succeeded:
            return _result_in(await _read(answer))
        if status == _CONFLICT:
            reason = (await _read(answer)).decode(errors="replace").strip()
            return Verdict(reason or "refused", for_good=True)
    if succeeded:
        return Verdict(None)
    remark = "; redirects are not followed" if 300 <= status < 400 else ""
    return Verdict(f"HTTP {status}{remark}", for_good=status == _GONE and not delivery.is_step)


async def _read(answer: aiohttp.ClientResponse) -> bytes:
    """At most one byte more than the limit."""
    try:
        return await answer.content.readexactly(MOST_ANSWER_BYTES + 1)
    except asyncio.IncompleteReadError as ended:
        return ended.partial


def _result_in(body: bytes) -> Verdict:
    if len(body) > MOST_ANSWER_BYTES:
        return Verdict(f"the answer is over the limit of {limits.size_text(MOST_ANSWER_BYTES)}")
    try:
        return Verdict(None, result=encode_payload(from_json(body.strip() or b"null"), "result"))
    except Invalid as error:
        return Verdict(f"bad answer: {error}")
