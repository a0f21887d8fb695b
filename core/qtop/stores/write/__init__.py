"""Changes. Each is one transaction, which also keeps the counters right."""
