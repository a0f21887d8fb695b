"""Another qtop, reached over HTTP or ssh."""
