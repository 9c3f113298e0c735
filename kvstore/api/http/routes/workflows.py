"""Sagas and TCC."""

from kvstore.api.http.routing import Routes

routes = Routes()
