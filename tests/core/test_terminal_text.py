import pyte
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qtop.terminal_text import rendered


@pytest.mark.parametrize(
    ("raw", "shown"),
    [
        ("plain\ttext\nstays é\n", "plain\ttext\nstays é\n"),
        ("one\r\ntwo\r\n", "one\ntwo\n"),
        ("".join(f"\r{done:3}%" for done in range(101)) + "\nerror: disk full", "100%\nerror: disk full"),
        ("downloading 99%\r\x1b[Kerror", "error"),
        ("downloading 99%\x1b[2K\x1b[1Gerror", "error"),
        ("a: 1%\nb: 1%\n" + "\x1b[2A\x1b[Ja: 9%\nb: 8%\n" * 50 + "failed", "a: 9%\nb: 8%\nfailed"),
        ("working |\b/\b-\bok", "working ok"),
        ("\x1b[1;38;2;255;0;0mred\x1b[0m\x1b(B \x1b[?25lhidden cursor\a", "red hidden cursor"),
        ("\x1b]0;title\a\x1b]8;;https://example.com\x1b\\link\x1b]8;;\x1b\\", "link"),
        ("\x1b]0;never ended\nerror", "\nerror"),
        ("error\n\x1b[H\x1b[2Jcleared", "error\ncleared"),
        ("cut short \x1b[3", "cut short "),
    ],
)
def test_what_a_terminal_would_have_shown(raw, shown):
    assert rendered(raw) == shown


MOVES = [
    "\r",
    "\n",
    "\b",
    *(f"\x1b[{code}" for code in ("K", "1K", "2K", "A", "2A", "3C", "2D", "5G", "J", "31m")),
]


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*MOVES, "abc", "x", "12345678"]), max_size=20).map("".join))
def test_it_agrees_with_a_terminal_emulator(raw):
    screen = pyte.Screen(200, 25)
    pyte.Stream(screen).feed(raw.replace("\n", "\r\n"))

    def trimmed(lines):
        return "\n".join(line.rstrip() for line in lines).rstrip()

    assert trimmed(rendered(raw).split("\n")) == trimmed(screen.display)


def test_hostile_sequences_neither_take_long_nor_make_much_text():
    for piece in (
        "\x1b[999999999999Cx",
        "\x1b[2Kx",
        "\x1b[5D\x1b[1K12345",
        "\x1b]",
        "\x1b[1;",
        "\x1b[99999Bx",
    ):
        raw = "y" * 200_000 + piece * 20_000
        assert len(rendered(raw)) <= len(raw)
