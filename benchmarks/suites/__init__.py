"""Each suite takes a sandbox and a number of rounds, and yields the rows of its part of the table."""
