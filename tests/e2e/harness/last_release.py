"""The last release, built from git history."""

import subprocess
from pathlib import Path

from .paths import ROOT

RELEASE = Path(subprocess.check_output([ROOT / "scripts/build-release"], text=True).strip())
