"""Installs LeRobot in an environment of its own, and prints the path of its Python.

LeRobot needs a newer Python than the project does, and pins its own torch.
"""

import os
import subprocess
import sys
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tdstore"
# Each environment's Python and LeRobot. The older LeRobot is the last that writes format 2.1.
RELEASES = {
    "lerobot": ("3.12", "lerobot[dataset]"),
    "lerobot-2.1": ("3.11", "lerobot==0.3.3", "numpy<2.3"),  # it calls float() on arrays
}


def prepare(name="lerobot"):
    version, *packages = RELEASES[name]
    python = CACHE / "envs" / name / "bin" / "python"
    uv = [sys.executable, "-m", "uv", "--quiet"]
    if not python.exists():
        base = CACHE / f"python{version}"
        create = [
            "micromamba",
            "create",
            "-qy",
            "-p",
            base,
            "-c",
            "conda-forge",
            f"python={version}",
        ]
        subprocess.run(create, check=True, stdout=sys.stderr)
        subprocess.run([*uv, "venv", f"--python={base}/bin/python", python.parents[1]], check=True)
    subprocess.run([*uv, "pip", "install", f"--python={python}", *packages], check=True)
    return python


if __name__ == "__main__":
    print(prepare())
