"""The configs and the commands that the documentation shows."""

import json
import re
from collections.abc import Iterator
from typing import Any

from .paths import ROOT

_HEADING_OR_BLOCK = re.compile(
    r"^#+ (?P<heading>[^\n]+)|^ *```(?P<kind>[^\n]*)\n(?P<text>.*?)^ *```", re.M | re.S
)


def shown_configs() -> Iterator[tuple[str, str, str]]:
    """The page, heading and text of each block fenced as `json`. Other JSON is fenced as `json output`."""
    for page in sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/*.md")]):
        heading = ""
        for found in _HEADING_OR_BLOCK.finditer(page.read_text()):
            heading = found["heading"] or heading
            if found["kind"] == "json":
                yield page.name, heading, found["text"]


def recipe(heading: str) -> dict[str, Any]:
    """The config under a heading of docs/recipes.md."""
    [text] = (text for *place, text in shown_configs() if place == ["recipes.md", heading])
    config: dict[str, Any] = json.loads(text)
    return config


def fenced_blocks(page: str) -> list[tuple[str, str]]:
    """The kind and the text of each fenced block of a page under docs/, in order."""
    found = _HEADING_OR_BLOCK.finditer((ROOT / "docs" / page).read_text())
    return [(block["kind"], block["text"]) for block in found if not block["heading"]]


def shown_commands(console: str) -> list[tuple[str, str]]:
    """Each command of a block fenced as `console`, with the output that is shown under it."""
    entries = (entry.partition("\n") for entry in re.split(r"^\$ ", console, flags=re.M)[1:])
    return [(command, output) for command, _, output in entries]
