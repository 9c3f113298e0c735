"""The console's files as HTTP answers. A request picks one by name, and never reaches the disk."""

import hashlib
from collections.abc import Iterator
from importlib import resources
from importlib.resources.abc import Traversable

from kvstore.api.http.responses import Response, RouteNotFound

PAGE = "index.html"

_MEDIA_TYPES = {
    "html": "text/html; charset=utf-8",
    "js": "text/javascript; charset=utf-8",
    "css": "text/css; charset=utf-8",
    "svg": "image/svg+xml",
}
# With Trusted Types required and no policy allowed, the browser parses no string as HTML.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "frame-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
GUARDING_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Assets:
    def __init__(self, *overlays: str) -> None:
        """Each overlay is a package whose static/ adds files, or replaces them."""
        self._files: dict[str, tuple[bytes, dict[str, str]]] = {}
        for package in (__package__, *overlays):
            for name, file in _walk(resources.files(package) / "static"):
                if media_type := _MEDIA_TYPES.get(name.rpartition(".")[2]):
                    body = file.read_bytes()
                    tag = f'"{hashlib.sha256(body).hexdigest()[:16]}"'
                    headers = {"Content-Type": media_type, "ETag": tag, "Cache-Control": "no-cache"}
                    self._files[name] = (body, headers | GUARDING_HEADERS)

    def page(self, held_tag: str | None) -> Response:
        """For /console."""
        return self._answer(PAGE, held_tag)

    def file(self, name: str, held_tag: str | None) -> Response:
        """For /console/NAME."""
        if name in ("", PAGE):  # the page's links are relative, so it has one address
            return Response(status=308, headers={"Location": "../console"})
        if name not in self._files:
            raise RouteNotFound(f"the console has no file {name!r:.140}")
        return self._answer(name, held_tag)

    def _answer(self, name: str, held_tag: str | None) -> Response:
        body, headers = self._files[name]
        if held_tag == headers["ETag"]:
            return Response(status=304, headers=headers)
        return Response(body=body, headers=headers)


def _walk(folder: Traversable, prefix: str = "") -> Iterator[tuple[str, Traversable]]:
    for entry in folder.iterdir():
        if entry.is_dir():
            yield from _walk(entry, f"{prefix}{entry.name}/")
        else:
            yield prefix + entry.name, entry
