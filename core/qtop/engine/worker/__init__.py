"""A process that runs jobs. It never touches the store, unless a job does."""
