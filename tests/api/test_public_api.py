"""The Python API, the C++ API and the command line are what the committed listings promise."""

import pkgutil
import re

import list_cpp
import list_python
import pytest
from helpers import ROOT
from listings import LISTERS, broken_promises, file_of, unrecorded

import tdstore


@pytest.mark.parametrize("name", LISTERS)
def test_the_api_is_the_promised_one(name):
    promised, present = file_of(name).read_text().splitlines(), LISTERS[name]()
    if message := broken_promises(name, promised, present) + unrecorded(name, promised, present):
        pytest.fail(message, pytrace=False)


def test_every_public_module_is_listed():
    found = {module.name for module in pkgutil.iter_modules(tdstore.__path__, "tdstore.")}
    assert {name for name in found if "._" not in name} == set(list_python.MODULES[1:])


def test_every_json_key_that_the_command_can_print_is_listed():
    source = "".join(file.read_text() for file in (ROOT / "tools" / "cli").glob("*.cc"))
    printed = set(re.findall(r'\.add\(\s*"(\w+)"', source))
    listed = set(re.findall(r"--json: \S*\.(\w+)$", file_of("cli").read_text(), re.MULTILINE))
    listed.remove("q50")  # a quantile's name is computed
    assert printed == listed, "add a run that prints them to RUNS in tests/api/list_cli.py"


def test_only_an_optional_parameter_at_the_end_counts_as_an_addition():
    def breaks(changed):
        before = list_python.callable_lines("f", lambda a, b=1, *, c=2: 0)
        return bool(broken_promises("python", before, list_python.callable_lines("f", changed)))

    assert not breaks(lambda a, b=1, d=3, *, e=4, c=2: 0)
    assert breaks(lambda a, d=3, b=1, *, c=2: 0) and breaks(lambda a, *, b=1, c=2: 0)
    assert breaks(lambda a, b=1, *, c=2, d: 0) and breaks(lambda a, b=0, *, c=2: 0)


def test_the_cpp_listing_has_what_is_public_and_no_more():
    header = """
        namespace tdstore {
        namespace detail { int hidden(); }
        enum class Mode : uint8_t { read, write };
        struct Options { std::function<void(int)> call{}; int size = f(2); };  // a comment; {
        class Thing : public Base {
          int secret_;
         public:
          explicit Thing(Options options = {.size = 1}) : a_{1}, b_(2) { if (a_) { run("}"); } }
          bool operator<(const Thing&) const = default;
         private:
          struct Inner { int value; };
        };
        template <class T = int> inline T free(T value) { return value; }
        }"""
    assert list(list_cpp.declarations(header)) == [
        "tdstore: enum class Mode : uint8_t",
        "tdstore::Mode: member 1: read",
        "tdstore::Mode: member 2: write",
        "tdstore: struct Options",
        "tdstore::Options: member 1: std::function<void(int)> call{}",
        "tdstore::Options: member 2: int size = f(2)",
        "tdstore: class Thing : public Base",
        "tdstore::Thing: explicit Thing(Options options = {.size = 1})",
        "tdstore::Thing: bool operator<(const Thing&) const = default",
        "tdstore: template <class T = int> T free(T value)",
    ]
