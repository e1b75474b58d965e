"""Build hook that puts solo-learn's PyPI release, untouched, inside the package.

The release pins torch 1.9.1, so it cannot be an ordinary dependency.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

REQUIREMENT = (
    "solo-learn==1.0.2 "
    "--hash=sha256:3f1abb071a051049900757677d71df26e69243ef3a6e25fa021e2650be29c7b5"
)


class BundleSoloLearn(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        destination = Path(self.root, "guess_solo", "solo")
        with tempfile.TemporaryDirectory() as scratch:
            requirements = Path(scratch, "requirements.txt")
            requirements.write_text(REQUIREMENT)
            command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
            command += ["--only-binary=:all:", "--require-hashes", f"--requirement={requirements}"]
            command += [f"--dest={destination}"]
            if any(destination.glob("solo_learn-*.whl")):
                # An sdist or an earlier build brought the wheel: check its hash, offline.
                command += ["--no-index", "--find-links", destination.as_uri()]
            subprocess.run(command, check=True)
