"""The OpenAPI document, derived from the route declarations."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import msgspec

from kvstore.api.http.responses import JSON, PROBLEM, Problem
from kvstore.api.http.routing import GUARDS, SESSION, Route

Schema = dict[str, Any]

_SESSION = {
    "name": SESSION,
    "in": "header",
    "description": "The same header of an earlier answer, which this request comes after.",
    "schema": {"type": "string"},
}


def document(routes: Sequence[Route]) -> Schema:
    types = [Problem, *(shape for route in routes for shape in (route.body, route.result))]
    found, components = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}"
    )
    schemas = dict(zip(types, found, strict=True))
    paths: dict[str, Schema] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "kvstore", "version": version("kvstore")},
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(route: Route, schemas: dict[Any, Schema]) -> Schema:
    def content(shape: Any) -> Schema:
        # The other media types carry a value as it is, so they go only with a body of any shape.
        media_types = route.media_types if shape is Any else (JSON,)
        return {name: {"schema": schemas[shape]} if name == JSON else {} for name in media_types}

    operation = {
        "operationId": route.handler.__name__,
        "summary": route.summary,
        "security": [] if route.public else [{"token": []}],
        "parameters": _parameters(route),
        "responses": {
            str(route.status): {"description": "Success", "content": content(route.result)},
            "default": {
                "description": "An error, told by its `code`",
                "content": {PROBLEM: {"schema": schemas[Problem]}},
            },
        },
    }
    if route.body is not None:
        operation["requestBody"] = {"required": True, "content": content(route.body)}
    return operation


def _parameters(route: Route) -> list[Schema]:
    text = {"type": "string"}
    query = msgspec.json.schema(route.query)["$defs"][route.query.__name__]
    return [
        *({"name": n, "in": "path", "required": True, "schema": text} for n in route.parameters),
        *(
            {"name": name, "in": "query", "required": name in query["required"], "schema": schema}
            for name, schema in query["properties"].items()
        ),
        *(
            {"name": n, "in": "header", "description": GUARDS[n], "schema": text}
            for n in route.guards
        ),
        *([_SESSION] if "table" in route.parameters and "/tables" not in route.path else []),
    ]
