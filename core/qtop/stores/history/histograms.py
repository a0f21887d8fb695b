"""Durations counted in buckets, so that periods and series can be merged and still give percentiles."""

import math
from collections.abc import Mapping

# By bucket. Each is 9% wider than the last, so a percentile is off by under 5%.
Histogram = dict[int, float]

_BUCKETS_PER_DOUBLING = 8
_SHORTEST_S = 2**-14


def bucket_of(seconds: float) -> int:
    """A second falls on 0, so the commonest buckets take one byte to store."""
    return round(math.log2(max(seconds, _SHORTEST_S)) * _BUCKETS_PER_DOUBLING)


def add_to(histogram: Histogram, more: Mapping[int, float]) -> None:
    for bucket, count in more.items():
        histogram[bucket] = histogram.get(bucket, 0) + count


def percentile(histogram: Histogram, share: float) -> float | None:
    left = sum(histogram.values()) * share
    for bucket in sorted(histogram):
        if (left := left - histogram[bucket]) <= 0:
            return float(f"{2 ** (bucket / _BUCKETS_PER_DOUBLING):.3g}")
    return None
