"""A second release of the module, and an image that does not exist."""

import subprocess
import sys

from harness import MODULE, ROOT, Response
from harness.command import COMMAND
from harness.manifests import IMAGE

from .cluster import Cluster

NEW_IMAGE = IMAGE.replace("0.1.0", "0.2.0")
MISSING_IMAGE = IMAGE.replace("0.1.0", "0.1.1")


def push_new_release(cluster: Cluster) -> None:
    (directory := cluster.directory / "new").mkdir()
    module = directory / MODULE.name
    module.write_bytes(MODULE.read_bytes().replace(b"x-ratelimit-reset", b"x-ratelimit-later"))
    packing = [ROOT / "scripts/dist.py", "--module", module, "--command", COMMAND, "--output", directory]
    subprocess.run([sys.executable, *map(str, packing)], check=True, capture_output=True)
    cluster.sh(f"skopeo copy oci-archive:new/onceward.oci.tar docker://{NEW_IMAGE}")


def is_from_new_release(response: Response) -> bool:
    """The new release is told by how it spells a header."""
    return "x-ratelimit-later" in response.headers
