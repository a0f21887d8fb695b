"""History drawn as lines of spans, for the console and `qtop history`. Nothing here imports Textual."""
