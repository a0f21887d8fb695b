"""The store on PostgreSQL, for many hosts."""

from importlib.util import find_spec

from qtop.errors import missing_extra

if not find_spec("psycopg"):
    raise missing_extra("postgres", "PostgreSQL")
