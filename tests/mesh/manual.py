"""Runs the steps of docs/istio.md as they are written."""

import re

from harness import ROOT

from .cluster import Cluster

# What a reader's shell would keep from one step to the next.
_SESSION = "session.sh"
_KEPT = "IMAGE ADDRESS NAMESPACE DEPLOYMENT"


def blocks(kind: str, *headings: str) -> list[str]:
    """The fenced blocks directly under a heading, which is given with its parents."""
    text = (ROOT / "docs/istio.md").read_text()
    for level, heading in enumerate(headings, 2):
        text = text.split(f"\n{'#' * level} {heading}\n", 1)[1]
    section = re.split(r"\n##+ ", text)[0]
    found = re.findall(rf"^```{kind}\n(.*?)^```", section, re.M | re.S)
    assert found, headings
    return found


def follow(cluster: Cluster, *headings: str, **variables: str) -> str:
    """Runs the shell blocks under a heading, and returns what they print."""
    return "".join(cluster.sh(in_session(block, **variables)) for block in blocks("sh", *headings))


def in_session(script: str, **variables: str) -> str:
    """`script`, with the variables and functions of the steps before it. It fails if a chain of && does."""
    return "\n".join(
        [
            f"touch {_SESSION}; source {_SESSION}",
            *(f"{name}='{value}'" for name, value in variables.items()),
            re.sub(r"^\S.*&&(?:\n.*&&)*\n?.*", r"\g<0> || exit", script, flags=re.M),
            f"{{ declare -f; declare -p {_KEPT} 2> /dev/null || true; }} > {_SESSION}",
        ]
    )
