"""The same service on three real frameworks, called inside another service's transaction."""

from contextlib import asynccontextmanager

import flask
import httpx
import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer
from fastapi import FastAPI, Response

from kvstore_client import Aborted, AsyncClient, Client
from kvstore_client.middleware import (
    HEADER,
    AsgiMiddleware,
    WsgiMiddleware,
    request_transaction,
    transaction_headers,
)
from kvstore_client.middleware.aiohttp import aiohttp_middleware


async def reserve(kv, table, outcome):
    async with request_transaction(kv) as tx:
        await tx.table(table).incr("tea", -1)
    return int(outcome)  # raises for "crash"


@asynccontextmanager
async def on_fastapi(url, table):
    async with AsyncClient(url) as kv:
        app = FastAPI()
        app.add_middleware(AsgiMiddleware, client=kv)

        @app.post("/{outcome}")
        async def handler(outcome: str):
            return Response(status_code=await reserve(kv, table, outcome))

        transport = httpx.ASGITransport(app, raise_app_exceptions=False)
        async with httpx.AsyncClient(transport=transport, base_url="http://stock") as http:

            async def call(outcome, headers):
                return (await http.post(f"/{outcome}", headers=headers)).status_code

            yield call


@asynccontextmanager
async def on_aiohttp(url, table):
    async with AsyncClient(url) as kv:

        async def handler(request):
            status = await reserve(kv, table, request.match_info["outcome"])
            if status == 303:
                raise web.HTTPSeeOther("/elsewhere")
            return web.Response(status=status)

        app = web.Application(middlewares=[aiohttp_middleware(kv)])
        app.router.add_post("/{outcome}", handler)
        async with TestClient(TestServer(app)) as http:

            async def call(outcome, headers):
                return (
                    await http.post(f"/{outcome}", headers=headers, allow_redirects=False)
                ).status

            yield call


@asynccontextmanager
async def on_flask(url, table):
    with Client(url) as kv:
        app = flask.Flask("stock")
        app.wsgi_app = WsgiMiddleware(app.wsgi_app, kv)

        @app.post("/<outcome>")
        def handler(outcome):
            with request_transaction(kv) as tx:
                tx.table(table).incr("tea", -1)
            return "", int(outcome)

        async def call(outcome, headers):
            return app.test_client().post(f"/{outcome}", headers=headers).status_code

        yield call


@pytest.fixture(params=[on_fastapi, on_aiohttp, on_flask])
async def stock(request, admin, namespace):
    table = admin.create_table(f"{namespace.name}.levels").name
    async with request.param(namespace.url, table) as call:
        call.reserved = lambda: -admin.table(table).get("tea", 0)
        yield call


async def test_work_commits_with_the_caller_and_a_retry_counts_once(stock, admin, namespace):
    with admin.transaction(expect=namespace.name) as tx:
        for call in (None, None, "second line", "second line"):
            assert await stock(200, transaction_headers(tx, call)) == 200
        assert await stock(303, transaction_headers(tx, "redirected")) == 303
        assert stock.reserved() == 0
    assert stock.reserved() == 3


@pytest.mark.parametrize(("outcome", "status"), [(409, 409), ("crash", 500)])
async def test_an_error_fails_the_transaction_though_the_caller_ignores_it(
    stock, admin, outcome, status
):
    with pytest.raises(Aborted, match="failed"), admin.transaction() as tx:
        assert await stock(outcome, transaction_headers(tx)) == status
    assert stock.reserved() == 0


async def test_without_a_handle_it_commits_alone_and_with_a_dead_one_it_never_runs(stock):
    assert await stock(200, {}) == 200
    assert await stock(200, {HEADER: "0" * 32}) == 409
    assert await stock(200, {HEADER: "tea"}) == 400
    assert stock.reserved() == 1
