"""The `onceward` command."""

import json
import os
import subprocess
from collections.abc import Mapping
from typing import Any

from .paths import ROOT

COMMAND = ROOT / os.environ.get("ONCEWARD_COMMAND", "dist/onceward")


def render(platform: str, config: Mapping[str, Any] | str, *flags: object, **variables: str) -> str:
    """What `onceward render` prints for a config."""
    text = config if isinstance(config, str) else json.dumps(config)
    command = [str(COMMAND), "render", platform, "-", "--quiet", *map(str, flags)]
    return subprocess.check_output(command, input=text.encode(), env=os.environ | variables).decode()
