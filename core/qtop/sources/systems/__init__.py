"""One module or package for each outside queue system."""
