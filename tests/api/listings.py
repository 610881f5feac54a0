"""The committed listings of the public API. As a script, it records what has been added."""

import argparse
import sys
from pathlib import Path

import list_cli
import list_cpp
import list_python

LISTERS = {"python": list_python.lines, "cpp": list_cpp.lines, "cli": list_cli.lines}


def file_of(name):
    return Path(__file__).with_name(f"{name}.txt")


def lacking(lines, among):
    known = set(among)
    return "".join(f"  {line}\n" for line in lines if line not in known)


def broken_promises(name, promised, present):
    gone = lacking(promised, present)
    return gone and (
        f"Users' code may rely on every line of tests/api/{name}.txt, and these no longer hold:\n"
        f"{gone}Keep each name, parameter, default, flag, exit status and JSON key working as it "
        "did, and put what is new beside it. Only for a line that no release has had, or that is "
        "merely spelled in another way, run `tools/dev api --forget`.\n"
    )


def unrecorded(name, promised, present):
    new = lacking(present, promised)
    return new and (
        f"These are public, but not in tests/api/{name}.txt:\n{new}Once released they are promised "
        "for good. Hide them, or record them with `tools/dev api`.\n"
    )


def main():
    parser = argparse.ArgumentParser(prog="tools/dev api", description=__doc__)
    parser.add_argument("--forget", action="store_true", help="also drop lines that do not hold")
    forget = parser.parse_args().forget
    refusals = ""
    for name, lister in LISTERS.items():
        promised, present = file_of(name).read_text().splitlines(), lister()
        if not forget and (refusal := broken_promises(name, promised, present)):
            refusals += refusal
        else:
            file_of(name).write_text("".join(f"{line}\n" for line in present))
    sys.exit(refusals or None)


if __name__ == "__main__":
    main()
