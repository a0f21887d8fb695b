"""Turns a command's raw output into the text that a terminal would have shown."""

import re

# The cursor moves within a screen of this size. That also bounds the work for one control sequence.
_COLUMNS = 200
_ROWS = 100

_ANY_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f]"
_CONTROL = r"""(?x)
    \x1b\[ (?P<parameters>[0-?]*+) [ -/]*+ (?P<command>[@-~])?
  | \x1b[\]PX^_] [^\x07\x1b\n]*+ (?:\x07|\x1b\\)?  # A title, a link or other data for the terminal.
  | \x1b[ -/]*+[0-~]?
  | [\x00-\x08\x0a-\x1f\x7f-\x9f]
"""


_COLOUR = r"\x1b\[[0-9;:]*m"
_ERASE_LINE = r"\x1b\[[02]?K"
_REDRAWN_LINE = rf"\r(?:[^\x00-\x1f]++|{_ERASE_LINE}|\r)++"


def compacted(text: str) -> str:
    """Text that renders the same, without colours or a line's wholly overwritten states."""
    text = re.sub(_COLOUR, "", text).replace("\r\n", "\n")
    return re.sub(_REDRAWN_LINE, _visible_states, text)


def is_plain(text: str) -> bool:
    return not re.search(_ANY_CONTROL, text)


def rendered(text: str) -> str:
    """Redrawn lines keep their last state. Clearing the screen loses nothing, as with scrollback."""
    if is_plain(text := compacted(text)):
        return text
    screen, position = _Screen(), 0
    for control in re.finditer(_CONTROL, text):
        screen.write(text[position : control.start()])
        position = control.end()
        if control["command"]:
            number = re.match(r"\d{0,6}", control["parameters"])
            screen.obey_sequence(control["command"], int((number and number[0]) or 0))
        else:
            screen.obey_character(control[0])
    screen.write(text[position:])
    return "\n".join("".join(line) for line in screen.lines)


def _visible_states(line: re.Match[str]) -> str:
    kept, covered = [], -1
    for state in reversed(line[0].split("\r")[1:]):
        erases = "\x1b" in state
        if erases or len(state) > covered:
            kept.append(f"\r{state}")
            covered = len(state)
        if erases:
            break
    return "".join(reversed(kept))


class _Screen:
    def __init__(self) -> None:
        self.lines: list[list[str]] = [[]]
        self._row = self._column = 0
        self._saved_row = self._saved_column = 0

    def write(self, text: str) -> None:
        if text:
            line = self.lines[self._row]
            start = min(self._column, max(len(line), _COLUMNS))
            line += " " * (start - len(line))
            self._column = start + len(text)
            line[start : self._column] = text

    def obey_character(self, control: str) -> None:
        match control:
            case "\n" | "\v" | "\f":
                if self._row == len(self.lines) - 1:
                    self.lines.append([])
                self._move(self._row + 1, 0)
            case "\r":
                self._column = 0
            case "\b":
                self._move(self._row, self._column - 1)
            case "\x1bM":
                self._move(self._row - 1, self._column)
            case "\x1b7":
                self._saved_row, self._saved_column = self._row, self._column
            case "\x1b8":
                self._move(self._saved_row, self._saved_column)

    def obey_sequence(self, command: str, number: int) -> None:
        row, column, count = self._row, self._column, number or 1
        match command:
            case "A" | "F":
                self._move(row - count, column if command == "A" else 0)
            case "B" | "E":
                self._move(row + count, column if command == "B" else 0)
            case "C":
                self._move(row, column + count)
            case "D":
                self._move(row, column - count)
            case "G":
                self._move(row, count - 1)
            case "K":
                self._erase_in_line(number)
            case "J" if number == 0:
                self._erase_in_line(0)
                del self.lines[row + 1 :]
            case "H" | "f":  # Where the screen's top lies is unknown, so this starts a new line.
                if self.lines[-1]:
                    self.lines.append([])
                self._move(len(self.lines) - 1, 0)
            case "s" | "u":
                self.obey_character("\x1b7" if command == "s" else "\x1b8")

    def _move(self, row: int, column: int) -> None:
        last = len(self.lines) - 1
        self._row, self._column = max(0, last - _ROWS, min(row, last)), max(0, column)

    def _erase_in_line(self, part: int) -> None:
        line, column = self.lines[self._row], self._column
        if part == 0:
            del line[column:]
        elif part == 2 or column + 1 >= len(line):
            line.clear()
        else:
            start = max(0, column - _COLUMNS)
            line[start : column + 1] = " " * (column + 1 - start)
