"""Queries. Each is one short transaction, so a slow reader never holds up the store."""
