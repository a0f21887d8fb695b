"""Arguments and results, as a backend that stores JSON has them."""

import json
from typing import Any

from django.utils.json import normalize_json


def as_json(value: object) -> Any:
    """Django lets through subclasses, such as a SafeString, and keys that are numbers."""
    return json.loads(json.dumps(normalize_json(value), allow_nan=False))
