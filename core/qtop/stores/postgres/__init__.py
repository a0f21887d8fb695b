"""The store on PostgreSQL, for many hosts."""
