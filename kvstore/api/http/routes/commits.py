"""Two-phase and three-phase commit."""

from kvstore.api.http.routing import Routes

routes = Routes()
