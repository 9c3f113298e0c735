import math
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any, Literal, NamedTuple
from uuid import UUID

import pydantic
import pytest

from kvstore_client import Invalid
from kvstore_client.models import ModelCodec


class State(Enum):
    OPEN = "open"


class Point(NamedTuple):
    x: float
    y: float


@dataclass(frozen=True, slots=True)
class Line:
    sku: str
    price: Decimal


@dataclass(frozen=True)
class Gift(Line):
    note: str = ""


@dataclass
class Order:
    id: UUID
    lines: list[Line] = field(default_factory=list)
    state: State = State.OPEN
    due: date | None = None
    tags: frozenset[str] = frozenset()
    stock: dict[int, tuple[str, int]] = field(default_factory=dict)
    kind: Literal["web", "shop"] = "web"
    where: Point | None = None
    parent: "Order | None" = None
    extra: Any = None


class Address(pydantic.BaseModel, strict=True):
    lines: tuple[str, ...]
    state: State


class User(pydantic.BaseModel, extra="allow"):
    user_id: int = pydantic.Field(alias="userId", gt=0)
    joined: datetime
    site: pydantic.HttpUrl
    patience: timedelta
    roles: set[str]
    address: Address
    avatar: bytes
    password: pydantic.SecretStr | None = None
    scratch: int = pydantic.Field(0, exclude=True)


ORDER = Order(
    UUID(int=1),
    [Line("tea", Decimal("1.50"))],
    due=date(2030, 1, 2),
    tags=frozenset("ab"),
    stock={1: ("x", 2)},
    where=Point(1.0, 2.0),
    parent=Order(UUID(int=2)),
)
USER = User(
    userId=1,
    joined=datetime(2020, 1, 2, tzinfo=UTC),
    site="https://example.com/a",
    patience=timedelta(seconds=90),
    roles={"admin"},
    address=Address(lines=("1 High St",), state=State.OPEN),
    avatar=b"\xff",
    nickname="extra",
)


def test_records_read_back_equal_through_every_call(kv, table_name):
    for record in ORDER, USER:
        table = kv.table(table_name, model=type(record))
        table.put("a", record)
        table.put_many({"b": record})
        assert table.get("a") == table.entry("b").value == table.get_many(["a"])["a"] == record
        assert [entry.value for entry in table.scan()] == [record, record]
    assert kv.table(table_name).get("a")["userId"] == 1


def test_a_plain_dict_reads_as_the_model_or_names_the_bad_field(kv, strong):
    orders = kv.table(strong.name, model=Order)
    strong.put("json", {"id": str(UUID(int=3)), "due": "2030-01-02", "unknown": 1})
    assert orders.get("json") == Order(UUID(int=3), due=date(2030, 1, 2))
    strong.put("bad", {"id": UUID(int=3), "lines": [{"sku": 5, "price": "1"}]})
    with pytest.raises(Invalid, match="lines: sku: expected str"):
        orders.get("bad")


@pytest.mark.parametrize(
    ("model", "record", "cause"),
    [
        (Order, {"id": 1}, "holds Order, not dict"),
        (Order, replace(ORDER, kind="phone"), "kind"),
        (Order, replace(ORDER, extra={1}), "Order.extra"),
        (Order, replace(ORDER, lines=[Gift("tea", Decimal(1), "enjoy")]), "Order.lines.0"),
        (User, USER.model_copy(update={"password": pydantic.SecretStr("x")}), "User.password"),
        (User, USER.model_copy(update={"user_id": -1}), "greater than 0"),
    ],
)
def test_a_record_that_would_read_back_changed_is_refused(model, record, cause):
    with pytest.raises(Invalid, match=cause):
        ModelCodec(model).encode(record)


def test_a_record_that_contains_itself_is_refused():
    order = Order(UUID(int=1))
    order.parent = order
    with pytest.raises(Invalid, match="could not be read back"):
        ModelCodec(Order).encode(order)


def test_nan_and_excluded_fields_do_not_count_as_changes():
    orders, users = ModelCodec(Order), ModelCodec(User)
    assert math.isnan(orders.decode(orders.encode(replace(ORDER, extra=math.nan))).extra)
    assert users.decode(users.encode(USER.model_copy(update={"scratch": 5}))).scratch == 0
