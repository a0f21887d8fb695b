"""The durable queue engine: tasks, the supervisor and its workers, and the policy they follow."""
