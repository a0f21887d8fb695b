"""Runs that kill processes at random, and then check that nothing was lost."""
