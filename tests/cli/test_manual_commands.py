"""The manual's commands run as they stand, and print what it shows."""

import re
import subprocess

import pytest
from helpers import ROOT


def shell(script):
    return subprocess.run(
        ["sh", "-ec", script], stdout=subprocess.PIPE, text=True, check=True, timeout=60
    ).stdout


@pytest.mark.parametrize("page", ["cli.md", "moving-data.md", "formats.md"])
def test_a_pages_commands_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    (language, setup), *later = blocks
    assert language == "python"
    exec(setup, {})
    commands = [(language, text) for language, text in later if language != "python"]
    assert commands
    for language, text in commands:
        if language == "console":
            command, shown = text.removeprefix("$ ").split("\n", 1)
            assert shell(command) == shown
        else:
            assert shell(text)
