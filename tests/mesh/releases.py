"""The programs of a control plane's release, and the Envoy that goes with it.

As a script, it takes the tests' option and prints the path of that Envoy. The tests cannot download one.
"""

import os
import subprocess
import sys
from pathlib import Path

from harness import ROOT

# For each release, a version of the Envoy that it is built on.
_ISTIO_ENVOYS = {"1.28": "1.36.4", "1.29": "1.37.0", "1.30": "1.38.2", "1.31": "1.39.3"}
_GATEWAY_ENVOY = "1.39.3"


def release_file(directory: Path, name: str) -> Path:
    if not (directory / name).exists():
        sys.exit(f"{directory} lacks {name}: docs/contributing.md says what it must hold")
    return (directory / name).resolve()


def istio_version(release: Path) -> str:
    command = [str(release_file(release, "pilot-agent")), "version", "--short"]
    return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).split()[-1]


def main() -> None:
    option, _, directory = sys.argv[1].partition("=")
    version: str | None = _GATEWAY_ENVOY
    if option == "--istio":
        version = _ISTIO_ENVOYS.get(".".join(istio_version(Path(directory)).split(".")[:2]))
    if version:
        os.environ.setdefault("ENVOY_VERSION", version)
    elif not os.environ.keys() & {"ENVOY", "ENVOY_VERSION"}:
        sys.exit("No Envoy is known for this Istio: set ENVOY_VERSION or ENVOY")
    sys.exit(subprocess.call([ROOT / "scripts/install-envoy"]))


if __name__ == "__main__":
    main()
