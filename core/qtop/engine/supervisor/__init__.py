"""The process behind `qtop work`. It keeps workers running, and does all the talking to the store."""
