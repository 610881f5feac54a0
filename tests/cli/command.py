import json
import re
import subprocess

import pytest


def cli(*arguments, status=0, **options):
    command = ["tdstore", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, **options)
    assert result.returncode == status, result.stderr
    # Progress lines come only when a command is slow, which depends on the machine.
    result.stderr = re.sub(r"(?m)^\w+: \d+ of \d+ rows \(\d+%\)\n", "", result.stderr)
    return result


def cli_json(*arguments, status=0):
    return json.loads(cli(*arguments, "--json", status=status).stdout, parse_constant=pytest.fail)


def refusal(*arguments):
    result = cli(*arguments, status=2)
    assert result.stdout == ""
    return result.stderr
