import io
import sys
from dataclasses import dataclass

import pytest

from kvstore.cli.main import main


@dataclass
class Result:
    out: bytes
    err: str

    @property
    def lines(self):
        return self.out.decode().splitlines()


@pytest.fixture
def run(monkeypatch, capsysbinary):
    """The command in this process, which saves starting Python each time."""
    monkeypatch.delenv("KVSTORE_URL", raising=False)

    def run(*arguments, code=0, stdin=b""):
        monkeypatch.setattr(sys, "argv", ["kvstore", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsysbinary.readouterr()
        assert (ended.value.code or 0) == code, err
        if code:
            assert err.startswith(b"kvstore: ") and err.count(b"\n") == 1
        return Result(out, err.decode())

    return run
