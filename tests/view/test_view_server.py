"""Whom the server answers, and with what."""

import contextlib
import json
import re
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from browser import viewer
from view_helpers import create, get, steps


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("view")
    with create(folder / "buffer") as store:
        store.extend(steps(5))
    return folder


@pytest.fixture(scope="module")
def url(folder):
    with viewer(folder / "buffer") as url:
        yield url


def test_it_listens_on_loopback_alone(url):
    lines = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    port, listening = f":{urlsplit(url).port:04X}", "0A"
    bound = [line[1] for line in lines if line[1].endswith(port) and line[3] == listening]
    assert bound == [f"0100007F{port}"]


def test_the_manuals_command_prints_an_address_like_the_manuals(folder):
    page = (Path(__file__).parents[2] / "docs" / "viewer.md").read_text()
    command, example = re.search(r"^\$ (.*)\n(.*)", page, re.MULTILINE).groups()
    with subprocess.Popen(
        command.split(), cwd=folder, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            url = process.stdout.readline().strip()
            assert get(url)[0] == 200
        finally:
            process.terminate()
    assert all(re.fullmatch(r"http://127\.0\.0\.1:\d+/[\w-]{24}/", one) for one in (url, example))


def test_each_run_has_a_token_of_its_own(url, folder):
    with viewer(folder / "buffer") as other:
        assert urlsplit(other).path != urlsplit(url).path
    assert len(urlsplit(url).path) > 24


@pytest.mark.parametrize("name", ["", "app.js", "summary"])
def test_a_request_needs_the_token(url, name):
    root, token = url[:-1].rsplit("/", 1)
    assert get(url, name)[0] == 200
    for wrong in ("/", "/x/", f"/{token[:-1]}/", f"/{token}x/", "/%C3%A9/"):
        status, _, body = get(root + wrong, name)
        assert status == 403 and token.encode() not in body


def test_a_request_needs_a_local_host(url):
    for host in ("localhost", "localhost:9", "127.0.0.1:65000", "[::1]:8080", "LOCALHOST:1"):
        assert get(url, "summary", {"Host": host})[0] == 200
    for host in (
        "",
        "other.test",
        "localhost.other.test",
        "127.0.0.1.other.test:80",
        "a@localhost",
    ):
        assert get(url, "summary", {"Host": host})[0] == 403


def test_it_serves_nothing_else(url, folder):
    for name in ("../server.py", "page/app.js", "meta.json", f"{folder}/buffer/meta.json"):
        assert get(url, name)[0] == 404
    assert json.loads(get(url, "summary", path=folder)[2])["path"] == str(folder / "buffer")
    for method in ("POST", "PUT", "DELETE"):
        assert get(url, "summary", method=method)[0] == 501


def test_a_request_is_bounded(url):
    assert get(url, "summary", find="x" * 5000)[0] == 414
    assert get(url, "summary", {"Content-Length": str(10**12)})[0] == 400
    assert get(url, "summary", {f"X-{number}": "1" for number in range(120)})[0] == 431


def test_connections_past_the_limit_are_closed_and_the_others_served(folder):
    with viewer(folder / "buffer") as url, contextlib.ExitStack() as stack:
        address = ("127.0.0.1", urlsplit(url).port)
        opened = [stack.enter_context(socket.create_connection(address, 60)) for _ in range(129)]
        assert opened[-1].recv(1) == b""
        opened[-2].sendall(f"GET {urlsplit(url).path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        assert opened[-2].recv(12) == b"HTTP/1.1 200"


@pytest.mark.parametrize(
    ("question", "query", "status", "words"),
    [
        ("stretch", {"episode": -1}, 400, "whole number"),
        ("stretch", {"episode": "9" * 30}, 400, "whole number"),
        ("stretch", {"episode": "9" * 18}, 404, "no episode"),
        ("stretch", {"row": 5}, 404, "no row 5"),
        ("step", {"row": "9" * 18}, 404, "no row"),
        ("table", {"sort": "colour"}, 400, "one of id, length, return"),
        ("table", {"min_length": "long"}, 400, "must be a number"),
    ],
)
def test_a_bad_question_gets_a_message(url, question, query, status, words):
    found, _, body = get(url, question, **query)
    assert found == status
    assert words in json.loads(body)["message"]


def test_an_answer_that_has_not_changed_is_not_sent_again(url):
    tag = get(url, "stretch", episode=0)[1]["ETag"]
    assert get(url, "stretch", {"If-None-Match": tag}, episode=0)[::2] == (304, b"")
    assert get(url, "summary", {"If-None-Match": tag})[0] == 200


def test_a_taken_port_and_a_wrong_path_get_messages(url, folder):
    port = str(urlsplit(url).port)
    for words, expected in ((["buffer", "--port", port], f"port {port}"), (["nothing"], "nothing")):
        command = ["tdstore", "view", *words]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60)
        assert (result.returncode, result.stdout) == (2, "")
        assert expected in result.stderr and "Traceback" not in result.stderr


def test_an_hdf5_file_can_be_written_while_it_is_shown(tmp_path):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "demo.hdf5", "w") as file:
        file["actions"] = [1, 2]
    with viewer(tmp_path / "demo.hdf5") as url:
        assert json.loads(get(url, "step", row=1)[2])["values"] == [["actions", [2]]]
        with h5py.File(tmp_path / "demo.hdf5", "w") as file:
            file["actions"] = [5, 6, 7]
        assert json.loads(get(url, "step", row=2)[2])["values"] == [["actions", [7]]]


def test_it_needs_no_torch_and_the_package_does_not_load_it(folder):
    script = """if True:
        import sys, tdstore
        assert not {"tdstore._view", "http.server"} & set(sys.modules)
        from tdstore._view.answers import Answers, Query
        answers = Answers(sys.argv[1])
        for question in Answers.questions:
            answers.answer(question, Query({"episode": "0"}))
        assert not {"torch", "tensordict"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", script, folder / "buffer"], check=True, timeout=60)
