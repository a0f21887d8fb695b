"""The durable queue engine. `supervisor/` and `worker/` each run in their own process, and share the rest."""
