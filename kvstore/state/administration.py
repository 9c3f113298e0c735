"""The verbs that read and change the catalog."""

from typing import Annotated, Any, Literal

from msgspec import Meta, structs

from kvstore.protocol import Name, NoArguments, Record
from kvstore.state import keys
from kvstore.state.catalog import Catalog, Namespace, Table, TokenHash
from kvstore.state.core import Call, State
from kvstore.state.topics import managing, rows
from kvstore.state.workflows import progress
from kvstore.state.workflows import rows as workflows
from kvstore_client.errors import AlreadyExists, Conflict, TooLarge
from kvstore_client.limits import check_namespace_name, check_table_name

_MOST_READERS = 1000


class IssueToken(Record):
    namespace: Name
    token_hash: TokenHash


class SetQuota(Record):
    namespace: Name
    limits: dict[Literal["max_bytes", "max_rate"], managing.Limit | None]
    """One that is left out stays as it is."""


class DropNamespace(Record):
    name: Name
    force: bool = False


class CreateTable(Record):
    name: Name
    mode: Name
    settings: Annotated[dict[Name, bool | int | float | Name | None], Meta(max_length=32)]
    exist_ok: bool = False
    uses_leader: bool = True
    """Filled in by the leader, so that applying does not depend on which modes are installed."""


class NamedTable(Record):
    name: Name


class Grant(Record):
    table: Name
    namespace: Name
    allowed: bool


class ListTables(Record):
    namespace: Name | None = None


def create_namespace(call: Call, operation: IssueToken) -> None:
    call.caller.require_admin()
    catalog, name = call.state.catalog, check_namespace_name(operation.namespace)
    if name in catalog.namespaces:
        raise AlreadyExists(f"the namespace {name!r} already exists")
    catalog.require_unused(operation.token_hash)
    catalog.save_namespace(
        Namespace(catalog.new_id(), name, catalog.new_id(), operation.token_hash)
    )


def rotate_token(call: Call, operation: IssueToken) -> None:
    call.caller.require_admin()
    catalog = call.state.catalog
    old = catalog.namespace(operation.namespace)
    catalog.require_unused(operation.token_hash)
    catalog.save_namespace(Namespace(old.id, old.name, catalog.new_id(), operation.token_hash))


def set_quota(call: Call, operation: SetQuota) -> None:
    call.caller.require_admin()
    catalog = call.state.catalog
    namespace = catalog.namespace(operation.namespace)
    changes = {str(name): limit for name, limit in operation.limits.items()}
    catalog.save_quota(namespace, structs.replace(catalog.quota(namespace), **changes))


def drop_namespace(call: Call, operation: DropNamespace) -> None:
    call.caller.require_admin()
    catalog = call.state.catalog
    namespace = catalog.namespace(operation.name)
    tables = [table for table in catalog.tables.values() if table.namespace_id == namespace.id]
    _require_droppable(call.state, namespace, tables, operation.force)
    progress.abandon_unfinished(call.state, namespace.id)
    managing.forget_namespace(call.state, namespace)
    call.state.store.drop_range(keys.of_owner(keys.GLOBAL, namespace.id))
    for table in tables:
        catalog.remove_table(table)
    # Or a later namespace of the same name would inherit them.
    for table in [table for table in catalog.tables.values() if namespace.name in table.readers]:
        _set_reader(catalog, table, namespace.name, False)
    catalog.remove_namespace(namespace.name)


def list_namespaces(call: Call, _: NoArguments) -> list[str]:
    return sorted(filter(call.caller.reaches, call.state.catalog.namespaces))


def create_table(call: Call, operation: CreateTable) -> dict[str, Any]:
    catalog, name = call.state.catalog, check_table_name(operation.name)
    call.caller.require_reach(name)
    namespace = catalog.namespace(name.partition(".")[0])
    if table := catalog.tables.get(name):
        if not operation.exist_ok:
            raise AlreadyExists(f"the table {name!r} already exists")
        if (table.mode, table.settings) != (operation.mode, operation.settings):
            settings = "".join(f", {key}={value}" for key, value in table.settings.items())
            raise AlreadyExists(f"the table {name!r} exists with mode={table.mode}{settings}")
        return table.describe()
    table = Table(
        catalog.new_id(),
        name,
        namespace.id,
        operation.mode,
        operation.settings,
        operation.uses_leader,
    )
    catalog.save_table(table)
    return table.describe()


def drop_table(call: Call, operation: NamedTable) -> None:
    catalog = call.state.catalog
    catalog.remove_table(catalog.reachable_table(call.caller, operation.name, False))


def grant(call: Call, operation: Grant) -> None:
    """Goes by name, so that it tells the owner nothing of which namespaces exist."""
    catalog = call.state.catalog
    table = catalog.reachable_table(call.caller, operation.table, False)
    if operation.allowed and len({*table.readers, operation.namespace}) > _MOST_READERS:
        raise TooLarge(f"a table can be granted to at most {_MOST_READERS} namespaces")
    _set_reader(catalog, table, check_namespace_name(operation.namespace), operation.allowed)


def list_grants(call: Call, operation: NamedTable) -> list[str]:
    return call.state.catalog.reachable_table(call.caller, operation.name, False).readers


def list_tables(call: Call, operation: ListTables) -> list[dict[str, Any]]:
    catalog = call.state.catalog
    names = sorted(filter(call.caller.reaches, catalog.tables))
    if operation.namespace is not None:
        call.caller.require_reach(operation.namespace)
        namespace = catalog.namespace(operation.namespace)
        names = [name for name in names if catalog.tables[name].namespace_id == namespace.id]
    return [catalog.tables[name].describe() for name in names]


def _require_droppable(
    state: State, namespace: Namespace, tables: list[Table], force: bool
) -> None:
    subject = f"the namespace {namespace.name!r}"
    unfinished = state.store.scan(*keys.of_owner(keys.UNFINISHED_WORKFLOW, namespace.id))
    if next(unfinished, None) and not force:
        raise Conflict(f"{subject} has unfinished workflows; wait, or use force")
    undone = workflows.index_key(namespace.id, workflows.UNFINISHED)
    if next(state.store.scan(undone, undone + b"\xff"), None):
        raise Conflict(
            f"{subject} has two-phase commits whose branches may be in doubt; "
            "recover or resolve them first"
        )
    topics = rows.topics_named(state, f"{namespace.name}.")
    if (tables or topics) and not force:
        owned = f"{len(tables)} table(s)" if tables else f"{len(topics)} topic(s)"
        raise Conflict(f"{subject} still has {owned}; drop them first, or use force")


def _set_reader(catalog: Catalog, table: Table, name: str, allowed: bool) -> None:
    readers = {*table.readers, name} if allowed else {*table.readers} - {name}
    catalog.save_table(structs.replace(table, readers=sorted(readers)))
