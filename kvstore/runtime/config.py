"""A node's TOML file."""

import tomllib
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from kvstore.settings import Settings, Tuning
from kvstore_client.errors import Invalid
from kvstore_client.url import split_address

NodeId = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,62}\Z")]


class Member(Struct, forbid_unknown_fields=True):
    address: str
    """Where clients connect."""
    peer: str
    """Where this node reaches that member. In its own entry, where it listens for peers."""


class Listen(Struct, forbid_unknown_fields=True, omit_defaults=True):
    http: str
    address: str | None = None
    """For when the node must bind something other than what its member entry says."""
    peer: str | None = None


class NodeConfig(Struct, forbid_unknown_fields=True, omit_defaults=True):
    id: NodeId
    data: str
    """The data directory, relative to the file."""
    cluster_id: Annotated[str, Meta(min_length=1, max_length=64)]
    cluster_secret: Annotated[str, Meta(min_length=16)]
    admin_token_sha256: Annotated[str, Meta(pattern=r"^[0-9a-fA-F]{64}\Z")]
    listen: Listen
    members: Annotated[dict[NodeId, Member], Meta(min_length=1, max_length=9)]
    tuning: dict[str, Annotated[int, Meta(ge=1)]] = {}

    @property
    def client_listen(self) -> str:
        return self.listen.address or self.members[self.id].address

    @property
    def peer_listen(self) -> str:
        return self.listen.peer or self.members[self.id].peer

    def settings(self) -> Settings:
        addresses = {name: member.address for name, member in self.members.items()}
        token_hash = bytes.fromhex(self.admin_token_sha256)
        return Settings(self.id, addresses, token_hash, Tuning(**self.tuning))


def load_config(path: Path) -> NodeConfig:
    """`data` comes back as an absolute path."""
    try:
        config = msgspec.convert(tomllib.loads(path.read_text("utf-8-sig")), NodeConfig)
        _check(config)
    except OSError as error:
        raise Invalid(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise Invalid(f"{path}: {error}") from None
    config.data = str((path.parent / config.data).absolute())
    return config


def _check(config: NodeConfig) -> None:
    if config.id not in config.members:
        raise ValueError(f"[members] has no entry for this node's id, {config.id!r}")
    for name in config.tuning.keys() - Tuning.__dataclass_fields__.keys():
        raise ValueError(f"unknown setting {name!r} in [tuning]")
    addresses = [config.listen.http, config.client_listen, config.peer_listen]
    addresses += [
        each for member in config.members.values() for each in (member.address, member.peer)
    ]
    for address in addresses:
        try:
            split_address(address)
        except Invalid as error:
            raise ValueError(f"{address!r}: {error}") from None
