"""Hides secrets in job data and in text, and searches only what is left. docs/secrets.md has the rules.

Patterns are kept as text and compiled when first needed, because every command imports this package.
"""

from qtop.masking.jobs import (
    LISTED_TEXT,
    MaskedCall,
    mask_group,
    mask_job,
    mask_listed_job,
    mask_top_failures,
)
from qtop.masking.names import is_secret_name
from qtop.masking.process import ProcessSecrets
from qtop.masking.search import as_in_json, search_finds
from qtop.masking.spans import MASK
from qtop.masking.text import mask_excerpt, mask_text, mask_url

__all__ = [
    "LISTED_TEXT",
    "MASK",
    "MaskedCall",
    "ProcessSecrets",
    "as_in_json",
    "is_secret_name",
    "mask_excerpt",
    "mask_group",
    "mask_job",
    "mask_listed_job",
    "mask_text",
    "mask_top_failures",
    "mask_url",
    "search_finds",
]
