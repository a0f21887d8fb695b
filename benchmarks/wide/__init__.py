"""Everything at two sizes, so that growth shows.

Each group takes a sandbox, a kind of store and the size N, and yields a label and a cost for each case.
A cost has "seconds", and "peak_mb" where memory matters.
"""
