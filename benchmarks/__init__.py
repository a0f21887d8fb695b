"""Crash runs, soaks and speed comparisons. See docs/performance.md."""
