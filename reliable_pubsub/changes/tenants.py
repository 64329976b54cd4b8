"""django-tenants gives each tenant its own copy of a table, in a schema of its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.apps import apps
from django.conf import settings

from ..db.tables import fetch


def current(connection: Any) -> str:
    """Return the connection's schema, or "" without django-tenants."""
    return str(getattr(connection, "schema_name", ""))


def exists(connection: Any, schema: str) -> bool:
    query = "SELECT FROM pg_namespace WHERE nspname = %s"
    return not schema or bool(fetch(connection, query, [schema]))


@contextmanager
def entered(connection: Any, schema: str) -> Iterator[None]:
    if not schema:
        yield
        return
    tenant, with_public = connection.tenant, connection.include_public_schema
    try:
        connection.set_schema(schema)
        yield
    finally:
        connection.set_tenant(tenant, with_public)


def visit_all(connection: Any) -> Iterator[str]:
    """Enter the public schema and then each tenant's, for as long as the loop's body runs."""
    if not current(connection):
        yield ""
        return
    public = getattr(settings, "PUBLIC_SCHEMA_NAME", "public")
    with entered(connection, public):
        yield public
        schemas = {name for (name,) in fetch(connection, "SELECT nspname FROM pg_namespace")}
        model = apps.get_model(settings.TENANT_MODEL)  # type: ignore[misc]
        for tenant in model._base_manager.using(connection.alias).order_by("schema_name"):
            if tenant.schema_name in schemas and tenant.schema_name != public:
                connection.set_tenant(tenant)
                yield tenant.schema_name
