"""Every route, one feature to a file. Paths are tried in this order, so the busiest come first."""

from functools import cache
from typing import Any

from kvstore.api.http import openapi
from kvstore.api.http.call import Call
from kvstore.api.http.responses import Response, json_response
from kvstore.api.http.routes import (
    catalog,
    commits,
    console,
    coordination,
    groups,
    halves,
    keys,
    many,
    merging,
    node,
    sharing,
    topics,
    transactions,
    watch,
    workflows,
)
from kvstore.api.http.routing import Routes

ROUTES = Routes(
    [
        *keys.routes,
        *many.routes,
        *merging.routes,
        *transactions.routes,
        *watch.routes,
        *coordination.routes,
        *topics.routes,
        *groups.routes,
        *halves.routes,
        *workflows.routes,
        *commits.routes,
        *catalog.routes,
        *sharing.routes,
        *node.routes,
        *console.routes,
    ]
)


@ROUTES.add("GET", "/openapi.json", "This document", result=Any, public=True)
async def get_openapi(call: Call) -> Response:
    return json_response(_document())


@cache
def _document() -> openapi.Schema:
    return openapi.document(ROUTES)
