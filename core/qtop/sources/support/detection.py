"""What is said when a target that names only a place holds more than one system."""

from collections.abc import Sequence

from qtop.errors import SeveralSystems
from qtop.masking import mask_url
from qtop.targets import Target

_MOST_NAMED = 10


def several_found(target: Target, addresses: Sequence[str]) -> SeveralSystems:
    """To watch only one of them could pass over trouble in another."""
    named = ", ".join(map(mask_url, addresses[:_MOST_NAMED]))
    more = f" and {len(addresses) - _MOST_NAMED} more" if addresses[_MOST_NAMED:] else ""
    return SeveralSystems(f"{target.label} holds several queue systems. Choose one: {named}{more}", addresses)
