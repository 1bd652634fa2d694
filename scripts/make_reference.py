"""Writes docs/reference/ from the source. Run it as `python -m scripts.make_reference`."""

from pathlib import Path

from scripts.reference import commands, keys, names

FOLDER = Path(__file__).parent.parent / "docs" / "reference"
_NOTICE = "<!-- Written by `python -m scripts.make_reference`. Edit the source, not this page. -->"


def pages() -> dict[str, str]:
    """The text of each page, by its file's name."""
    blocks = {"keys.md": keys.page(), "python.md": names.page(), "commands.md": commands.page()}
    return {name: "\n\n".join([*filter(None, own), _NOTICE]) + "\n" for name, own in blocks.items()}


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    for name, text in pages().items():
        (FOLDER / name).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
