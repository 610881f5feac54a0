"""Unpacks Debian's arm64 packages into a folder, leaving this machine's own packages alone."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path


def download(packages, folder):
    """With all that they depend on. apt gets a state of its own, in which nothing is installed."""
    for name in ("lists", "archives"):
        (folder / name / "partial").mkdir(parents=True)
    (folder / "status").touch()
    settings = {
        "APT::Architecture": "arm64",
        "APT::Architectures": "arm64",
        "APT::Sandbox::User": "root",  # its usual user cannot enter a temporary folder
        "Dir::State": folder,
        "Dir::State::status": folder / "status",
        "Dir::Cache": folder,
    }
    apt = ["apt-get", "-qq", *(f"--option={name}={value}" for name, value in settings.items())]
    subprocess.run([*apt, "update"], check=True)
    only_download = ["--yes", "--download-only", "--no-install-recommends"]
    subprocess.run([*apt, "install", *only_download, *packages], check=True)
    return folder.glob("archives/*.deb")


def keep_links_inside(root):
    for folder, folders, files in os.walk(root):
        for link in (Path(folder, name) for name in folders + files):
            if link.is_symlink() and (target := link.readlink()).is_absolute():
                link.unlink()
                link.symlink_to(os.path.relpath(root / target.relative_to("/"), folder))


def unpack(packages, root):
    record, wanted = root / "unpacked", "\n".join(sorted(packages))
    if record.exists() and record.read_text() == wanted:
        return
    print(f"Unpacking Debian's arm64 libraries into {root}", flush=True)
    shutil.rmtree(root, ignore_errors=True)
    root.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        for archive in download(packages, Path(scratch)):
            subprocess.run(["dpkg-deb", "--extract", archive, root], check=True)
    keep_links_inside(root)
    record.write_text(wanted)
