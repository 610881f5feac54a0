"""Dependencies point one way, and the public headers show no other library."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
# Lowest first. A folder may include its own headers and those of earlier lines.
LAYERS = [
    ["include/tdstore", "include/tdstore/core"],
    ["format"],
    ["store/os"],
    ["store/memory"],
    ["store/tree"],
    ["store/schema"],
    ["store/ring"],
    ["store/encoded", "store/episodes", "store/hiding", "store/priorities", "store/rate"],
    ["store/consumers", "store/late"],
    ["store/rows"],
    ["store/subsets", "store/stats"],
    ["store/samplers"],
    ["store/delivery", "store/lifecycle"],
    ["store"],
    ["store/convert", "store/shards", "store/torch"],
    ["store/view"],
    ["store/torch/nn", "store/torch/staging", "tools/cli"],
    ["tools/python/bindings"],
]
LEVELS = {folder: level for level, folders in enumerate(LAYERS) for folder in folders}
SOURCES = [
    path.relative_to(ROOT)
    for top in ("include", "format", "store", "tools")
    for pattern in ("*.h", "*.cc")
    for path in (ROOT / top).rglob(pattern)
]


def own_includes(source):
    names = re.findall(r'^#include "(.*)"', (ROOT / source).read_text(), re.MULTILINE)
    return [Path("include" if name.startswith("tdstore/") else "", name) for name in names]


def library_includes(source):
    """Those of `source` and of every header of ours that it reaches."""
    found, seen, left = set(), {source}, [source]
    while left:
        path = left.pop()
        found.update(re.findall(r"^#include <(.*)>", (ROOT / path).read_text(), re.MULTILINE))
        left += set(own_includes(path)) - seen
        seen.update(left)
    return found


def is_libtorch(name):
    return name.startswith(("ATen/", "c10/", "torch/"))


def test_a_folder_includes_only_lower_ones():
    assert {str(source.parent) for source in SOURCES} == set(LEVELS)
    upward = [
        f"{source} includes {header}"
        for source in SOURCES
        for header in own_includes(source)
        if header.parent != source.parent
        and not header.is_relative_to("include")
        and LEVELS[str(header.parent)] >= LEVELS[str(source.parent)]
    ]
    assert upward == []


def folders_that_say(pattern):
    return {str(path.parent) for path in SOURCES if re.search(pattern, (ROOT / path).read_text())}


def test_the_run_time_file_is_the_rings_alone():
    assert folders_that_say(r"\bLiveState\b") == {"store/ring"}
    assert folders_that_say(r"\brun_time_file\(\)\.(?!start_from)") == {"store/lifecycle"}


def test_only_the_libtorch_front_reaches_libtorch():
    fronts = ("store/torch", "include/tdstore")
    users = {str(path.parent) for path in SOURCES if any(map(is_libtorch, library_includes(path)))}
    assert users == {*fronts, "store/torch/nn", "store/torch/staging"}


def test_public_headers_show_only_the_standard_library_and_libtorch():
    shown = {
        name
        for path in SOURCES
        if path.is_relative_to("include")
        for name in library_includes(path)
    }
    assert "vector" in shown
    assert [name for name in shown if "." in name and not is_libtorch(name)] == []
