"""Follows deploys that switch a symbolic link, such as `current`, from one release's folder to the next."""

import os
import sys
from contextlib import suppress
from pathlib import Path

_USUAL_LINK = "current"


class Releases:
    """A working directory, and a virtual environment's scripts, name one release's folder for good.

    So this finds the links that led to them at the start, and spells both through those links.
    """

    def __init__(self, app: str | None) -> None:
        self.folder = _folder_through_links()
        paths = [self.folder, self.folder / app.partition(":")[0]] if app and "/" in app else [self.folder]
        links = {each for path in paths for each in (path, *path.parents) if each.is_symlink()}
        self._first_targets = {link: link.resolve() for link in sorted(links, reverse=True)}
        self._targets = dict(self._first_targets)

    def follow(self) -> bool:
        """Moves this process to a new release, as its old folder may be deleted. False if there is none."""
        try:
            targets = {link: Path(os.path.realpath(link, strict=True)) for link in self._targets}
        except OSError:  # A link is missing, broken or circular, perhaps only for a moment.
            return False
        if targets == self._targets:
            return False
        self._targets = targets
        with suppress(OSError):
            os.chdir(self.folder)
        return True

    def python(self) -> str:
        return self._through_links(sys.executable)

    def environment(self) -> dict[str, str]:
        """What a new process needs changed."""
        changes = {"PWD": str(self.folder)}
        if paths := os.environ.get("PYTHONPATH"):
            changes["PYTHONPATH"] = os.pathsep.join(map(self._through_links, paths.split(os.pathsep)))
        return changes

    def _through_links(self, path: str) -> str:
        for link, target in self._first_targets.items():
            if (
                Path(path).is_relative_to(target)
                and os.path.exists(linked := link / Path(path).relative_to(target))  # noqa: PTH110
            ):
                return str(linked)
        return path


def _folder_through_links() -> Path:
    folder = Path.cwd()
    with suppress(OSError):
        if (
            (typed := Path(os.environ.get("PWD", ""))).is_absolute()
            and typed != folder
            and typed.samefile(folder)
        ):
            return typed
    # Only a shell sets PWD. A service manager that was given the link leaves no trace of it.
    for parent in folder.parents:
        with suppress(OSError):
            if (link := parent / _USUAL_LINK).is_symlink() and folder.is_relative_to(link.resolve()):
                return link / folder.relative_to(link.resolve())
    return folder
