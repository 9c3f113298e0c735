"""Where the cluster is: `kvstore://TOKEN@HOST:PORT,HOST:PORT[?discover=false]`.

Error messages never repeat the URL, because it holds the token.
"""

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from kvstore_client.errors import Invalid, Unauthenticated

DEFAULT_PORT = 7400
DEFAULT_DIRECTORY = Path(".kvstore")
CLUSTER_FILE = "cluster.json"

_URL = re.compile(r"kvstore://(?:(?P<token>[^@]*)@)?(?P<hosts>[^@/?]+)/?(?:\?(?P<options>.*))?")
_ADDRESS = re.compile(
    r"(?:\[(?P<ipv6>[0-9A-Fa-f:.]+)]|(?P<host>[\w.-]+))(?::(?P<port>[0-9]{1,5}))?"
)
_TOKEN = re.compile(r"[!-~]{1,256}")


@dataclass(frozen=True)
class Endpoint:
    addresses: tuple[str, ...]
    token: str = field(repr=False)
    discover: bool = True


def resolve(url: str | None, token: str | None = None) -> Endpoint:
    """With no URL, reads KVSTORE_URL and then the local cluster's file."""
    if url is None:
        url = os.environ.get("KVSTORE_URL") or local_cluster_url(DEFAULT_DIRECTORY)
    parts = _URL.fullmatch(url.strip()) if isinstance(url, str) else None
    if not parts:
        raise Invalid("the URL must look like kvstore://TOKEN@HOST:PORT,HOST:PORT")
    if parts["options"] not in (None, "", "discover=true", "discover=false"):
        raise Invalid("the URL's only option is discover=true or discover=false")
    addresses = tuple(address.strip() for address in parts["hosts"].split(","))
    for address in addresses:
        split_address(address)
    token = parts["token"] if token is None else token
    return Endpoint(addresses, check_token(token), parts["options"] != "discover=false")


def check_token(token: str | None) -> str:
    if not token:
        raise Unauthenticated("a token is required: kvstore://TOKEN@HOST:PORT")
    if not isinstance(token, str) or not _TOKEN.fullmatch(token):
        raise Unauthenticated("the token is malformed")
    return token


def local_cluster_url(directory: Path) -> str:
    path = directory / CLUSTER_FILE
    try:
        return str(json.loads(path.read_bytes())["url"])
    except FileNotFoundError:
        raise Invalid(
            f"no cluster: pass a URL, set KVSTORE_URL, or run `kvstore up` to create {path}"
        ) from None
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise Invalid(f"cannot read the cluster's URL from {path}: {error}") from None


def split_address(address: str) -> tuple[str, int]:
    parts = _ADDRESS.fullmatch(address)
    if not parts or int(parts["port"] or 0) > 65535:
        raise Invalid("an address must look like HOST:PORT, with a port up to 65535")
    return parts["ipv6"] or parts["host"], int(parts["port"] or DEFAULT_PORT)
