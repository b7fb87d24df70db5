"""Finds the flagfiles that ship with the package, from any folder."""

from collections.abc import Sequence
from pathlib import Path

_FLAG = "--flagfile"


def shipped() -> dict[str, Path]:
    """By name: inside the package when it is installed, and beside it in a checkout."""
    package = Path(__file__).parents[1]
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.flags"))}


def locate(argv: Sequence[str]) -> list[str]:
    """Points `configs/NAME.flags`, or `NAME`, at the shipped flagfile if there is no such file."""

    def place(word: str) -> str:
        path = Path(word.partition("=")[2])
        if (
            word.startswith(f"{_FLAG}=")
            and not path.is_file()
            and str(path.parent) in (".", "configs")
        ):
            return f"{_FLAG}={shipped().get(path.name.removesuffix('.flags'), path)}"
        return word

    return [place(word) for word in _joined(argv)]


def default_model_dir(argv: Sequence[str], *sources: str | None) -> str:
    """`runs/NAME`, after the first flagfile on a command line or else the first source given."""
    first = next(filter(None, [*_named(argv), *sources]), "model")
    return str(Path("runs") / (Path(first).expanduser().resolve().name.split(".")[0] or "model"))


def _named(argv: Sequence[str]) -> list[str]:
    """The flagfiles on a command line."""
    return [word.partition("=")[2] for word in _joined(argv) if word.startswith(f"{_FLAG}=")]


def _joined(argv: Sequence[str]) -> list[str]:
    words = iter(argv)
    return [f"{word}={next(words, '')}" if word == _FLAG else word for word in words]
