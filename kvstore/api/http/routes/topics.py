"""Topics and their messages."""

from kvstore.api.http.routing import Routes

routes = Routes()
