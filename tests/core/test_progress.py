import pytest

from qtop.model import share_done


@pytest.mark.parametrize(
    ("progress", "share"),
    [
        (50, 0.5),
        ({"done": 7, "total": 4}, 1),
        ({"done": 1, "total": 0}, None),
        ("half", None),
        (10**400, None),
    ],
    ids=["percent", "past its total", "no total", "text", "huge"],
)
def test_any_progress_gives_a_share_or_none(progress, share):
    assert share_done(progress) == share
