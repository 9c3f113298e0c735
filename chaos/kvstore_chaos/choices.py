"""The options that `kvstore sim` and `kvstore chaos` share."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from shlex import quote
from typing import Any, Self

from kvstore_chaos.faults import FAULTS
from kvstore_chaos.workloads import WORKLOADS
from kvstore_chaos.workloads.base import check_table_settings


@dataclass(frozen=True)
class Choices:
    """What the user fixed, in place of the seed."""

    nodes: int | None = None
    mode: str | None = None
    workload: str | None = None
    faults: tuple[str, ...] | None = None
    settings: dict[str, Any] | None = None

    @classmethod
    def parse(
        cls,
        nodes: int | None,
        mode: str | None,
        workload: str | None,
        faults: str | None,
        settings: Sequence[str] = (),
    ) -> Self:
        """Raises ValueError, with what there is to choose from."""
        if workload is not None and workload not in WORKLOADS:
            raise ValueError(f"no workload {workload!r}; choose from {', '.join(WORKLOADS)}")
        names = None if faults is None else tuple(filter(None, map(str.strip, faults.split(","))))
        names = () if names == ("none",) else names
        for name in names or ():
            if name not in FAULTS:
                raise ValueError(f"no fault {name!r}; choose from {', '.join(FAULTS)}")
        choices = cls(nodes, mode, workload, names, dict(map(_setting, settings)) or None)
        if choices.settings:
            check_table_settings(mode, choices.settings)
        if not choices.pairs():
            modes = dict.fromkeys(each for _, each in cls(workload=workload).pairs())
            raise ValueError(
                f"no workload {workload or 'runs'} on tables of mode {mode!r}; "
                f"choose from {', '.join(modes)}"
            )
        return choices

    def pairs(self) -> list[tuple[str, str]]:
        """Each workload that fits, with each of its modes that does."""
        return [
            (name, mode)
            for name, workload in WORKLOADS.items()
            for mode in workload.modes
            if self.workload in (None, name) and self.mode in (None, mode)
        ]

    def options(self) -> str:
        """As they are typed, each after a space."""
        options = asdict(self)
        options["faults"] = None if self.faults is None else ",".join(self.faults) or "none"
        settings = options.pop("settings") or {}
        typed = [f" --{name} {value}" for name, value in options.items() if value]
        typed += [
            f" --set {quote(f'{name}={json.dumps(value)}')}" for name, value in settings.items()
        ]
        return "".join(typed)


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ValueError(f"--set takes NAME=VALUE, not {text!r}")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value
