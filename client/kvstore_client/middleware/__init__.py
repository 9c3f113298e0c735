"""Carrying a shared transaction from one service to the next over HTTP.

The caller sends `transaction_headers(tx)`. In the called service, the middleware joins before the
handler runs, and settles before the answer leaves: a status of 400 or more, or an exception,
fails the whole transaction. The handler writes inside `request_transaction(kv)`.

`aiohttp_middleware` is in `kvstore_client.middleware.aiohttp`, as it needs aiohttp itself.
"""

from kvstore_client.middleware.asgi import AsgiMiddleware
from kvstore_client.middleware.request import HEADER, request_transaction, transaction_headers
from kvstore_client.middleware.wsgi import WsgiMiddleware

__all__ = [
    "HEADER",
    "AsgiMiddleware",
    "WsgiMiddleware",
    "request_transaction",
    "transaction_headers",
]
