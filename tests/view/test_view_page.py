"""Each view, in a real browser."""

import contextlib
import shutil
import socket
import socketserver
import threading
from urllib.parse import urlsplit

import numpy as np
import pytest
from browser import chromium, viewer
from view_helpers import create, steps

import tdstore

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs Debian's chromium")

MARKUP = "<img src=x onerror=\"document.title='run'\"><b>&amp;"
CAMERA_LEVELS = "node.getContext('2d').getImageData(0, 0, 1, 1).data[0]"


@pytest.fixture(scope="module")
def browser():
    with contextlib.ExitStack() as stack:
        try:
            started = stack.enter_context(chromium())
        except PermissionError as error:
            pytest.skip(str(error))
        yield started


@pytest.fixture
def page(browser):
    browser.errors.clear()
    browser.requests.clear()
    yield browser
    browser.open(None)
    assert browser.errors == []
    hosts = {urlsplit(url).hostname for url in browser.requests if not url.startswith("data:")}
    assert hosts <= {"127.0.0.1", "localhost", None}


def filmed(count, **options):
    """At step s, one camera shows s and the other 255 - s. A white edge fixes their brightness."""
    levels = np.arange(count, dtype=np.uint8)[:, None, None, None]
    front = np.tile(levels, (1, 24, 32, 3))
    front[:, -1] = 255
    return steps(count, **options) | {
        "front": front,
        "wrist": np.broadcast_to(255 - levels, (count, 3, 16, 16)),
        "action": np.arange(count) * 10,
        "task": [f"line one\nstep {step}" for step in range(count)],
    }


def wait_for_step(page, step):
    page.wait_for(f"Step {step} /", ".position")
    assert page.each("canvas", CAMERA_LEVELS) == [step, 255 - step]
    readings = ["1", f"{10 * step:,}", str(2 * step), str(2 * step + 1)]
    assert page.each(".reading")[:4] == readings
    assert page.each(".words .text") == [f"line one\nstep {step}"]


def table_ids(page, expected):
    page.wait(lambda: page.each("tbody a"), lambda ids: ids == list(map(str, expected)))


def test_the_overview_follows_a_live_store(page, path):
    with create(path, capacity=100, consumers=["train"]) as store, viewer(path) as url:
        page.open(url)
        page.wait_for("There are no rows yet")
        store.attrs["robot"] = "arm"
        store.extend(steps(10, reward=2))
        store.extend(steps(30, reward=2))
        with tdstore.Consumer(store, "train", 15) as consumer:
            consumer.take()
        page.wait_for("40% of 100")
        page.wait_for("mean of the last 2: 40")
        page.wait_for("train\t25\t25\t0\t15\t0")
        shown = page.wait_for("mean of the last 2: 20")
        assert "obs\tfloat32\t[2]\t320 B" in shown and "robot\tarm" in shown
        assert page.text("#state") == "live, 1 writer"

        def rate_after_a_write():
            store.extend(steps(1))
            return page.each(".figure strong")[1]

        store.drop_consumer("train")
        page.wait(rate_after_a_write, lambda rate: rate[0] in "123456789")
        store.resize(50)
        page.wait_for(" of 50")
        store.close()
        page.wait_for("closed", "#state")
        page.wait_for("No writer is attached")


def test_a_dot_leads_to_its_episode(page, path):
    with create(path) as store:
        for reward in (1, 1, 9, 1):
            store.extend(steps(5, reward))
    with viewer(path) as url:
        page.open(url)
        page.click(".curves .area", 0.5, 0.05)
        page.wait_for("Episode 10\n5 steps, return 45")


def test_the_table_sorts_filters_marks_and_turns_pages(page, path):
    with create(path) as store:
        for length, reward in ((3, 5), (6, -1), (2, 1)):
            store.extend(steps(length, reward))
        store.hide(episodes=[3])
        store.extend(steps(4, done=False))
    with create(path, "a") as store, viewer(path) as url:
        store.extend(steps(1, done=False))
        page.open(url)
        page.click("#episodes")
        table_ids(page, [15, 11, 9, 3, 0])
        marks = ["open", "completecut", "complete", "completehidden", "complete"]
        assert page.each("tbody td:last-child") == marks
        page.click("button[name=return]")
        table_ids(page, [0, 11, 9, 15, 3])
        page.click("button[name=return]")
        table_ids(page, [3, 15, 9, 11, 0])
        page.enter("[name=min_length]", "3")
        table_ids(page, [3, 11, 0])
        page.enter("[name=show]", "cut")
        table_ids(page, [11])
        page.open(page.run("location.href"))
        page.wait_for("1 that match, among 5 episodes")

        page.open(f"{url}#view=episodes")
        for _ in range(101):
            store.extend(steps(1))
        page.wait_for("1–100 of 105 episodes")  # noqa: RUF001
        page.click(".controls > button:last-child")
        table_ids(page, [15, 11, 9, 3, 0])
        page.click("tbody tr:last-child td:nth-child(3)")
        page.wait_for("Episode 0\n3 steps, return 15")


def test_cameras_plots_and_text_move_together(page, path):
    with create(path) as store:
        store.attrs["fps"] = 50
        for length in (3, 101, 4):
            store.extend(filmed(length))
    with viewer(path) as url:
        page.open(f"{url}#episode=3&step=7")
        wait_for_step(page, 7)
        for key, shift, step in (
            ("ArrowRight", False, 8),
            ("ArrowRight", True, 18),
            ("ArrowLeft", False, 17),
            ("End", False, 100),
            ("Home", False, 0),
        ):
            page.press(key, shift)
            wait_for_step(page, step)
        page.mouse("mousePressed", ".plot .area", 0.25)
        wait_for_step(page, 25)
        page.mouse("mouseMoved", ".plot .area", 0.6)
        page.mouse("mouseReleased", ".plot .area", 0.6)
        wait_for_step(page, 60)
        shares = page.each(".cursor", "node.offsetLeft / node.parentNode.offsetWidth")
        assert shares == pytest.approx([0.6] * 4, abs=0.01)
        page.click("[type=range]", 0.5)
        wait_for_step(page, 50)
        page.wait(lambda: page.run("location.hash") == "#episode=3&step=50")

        assert page.each(".transport select", "node.value") == ["50"]
        page.run(
            f"""window.seen = [];
            new MutationObserver(() => seen.push(
              [...document.querySelectorAll('canvas')].map((node) => {CAMERA_LEVELS})
            )).observe(document.querySelector('.position'), {{childList: true}})"""
        )
        page.press(" ")
        wait_for_step(page, 100)
        assert page.run("seen") == [[step, 255 - step] for step in range(51, 101)]
        page.wait_for("Play", ".play")

        page.press("n")
        page.wait_for("Episode 104")
        page.press("n")
        page.wait_for("There is no next episode")
        page.click("button[name=previous]")
        page.wait_for("Episode 3\n")


def test_an_open_episode_plays_on_as_it_grows_and_is_then_evicted(page, path):
    rows = filmed(12, done=False)

    def write(part):
        after = {name: values[part] for name, values in rows["next"].items()}
        store.extend({name: rows[name][part] for name in rows if name != "next"} | {"next": after})

    with create(path, capacity=16) as store, viewer(path) as url:
        write(slice(4))
        page.open(f"{url}#episode=0")
        wait_for_step(page, 0)
        page.click(".play")
        wait_for_step(page, 3)
        write(slice(4, 12))
        wait_for_step(page, 11)
        store.extend(filmed(9), stream=1)
        page.open(f"{url}#episode=0&step=2")
        page.wait_for("Step 2 has been evicted")
        wait_for_step(page, 5)
        store.extend(filmed(9), stream=1)
        page.wait_for("Episode 0 has been evicted.")
        page.open(f"{url}#episode=14")
        page.wait_for("There is no episode 14")
        page.open(f"{url}#episode=twelve")
        page.wait_for("The episode must be a whole number")


def test_playing_goes_on_into_the_next_stretch_of_a_long_episode(page, path):
    with create(path) as store:
        store.extend(steps(32_772))
    with viewer(path) as url:
        page.open(f"{url}#episode=0&step=32765")
        page.wait_for("Step 32,765 / 32,771")
        page.press(" ")
        page.wait_for("Step 32,771 / 32,771")
        assert page.each(".legend .reading") == ["65,542", "65,543"]
        page.click(".transport button:nth-child(2)")
        page.wait_for("Step 32,767 /")


def test_a_bad_value_leads_to_its_row(page, path):
    with create(path) as store, viewer(path) as url:
        store.extend(steps(10))
        rows = steps(10)
        rows["obs"][4, 1], rows["obs"][6, 0] = np.nan, -np.inf
        store.extend(rows)
        page.open(url)
        page.click("#keys")
        page.wait_for("1 NaN and 1 infinite, first in rows 14 16")
        assert page.each(".card:first-child dd")[:2] == ["0", "19"]
        assert page.each(".card:first-child .columns > div", "node.title")[0].endswith("2 values")
        store.extend(rows)
        page.wait_for("leave out the newest 10 rows")
        page.click(".controls button")
        page.wait_for("first in rows 14 16 24 26")
        page.click(".bad-values a")
        page.wait_for("Step 4 / 9 row 14")
        assert page.text("h1") == "Episode 10"
        assert page.each(".legend .reading") == ["8", "NaN"]
        assert len(page.each(".bad-rows")) == 1
        page.run("history.back()")
        page.wait_for("first in rows")


def test_numbers_keep_their_whole_digits_and_are_not_cut_short(page, path):
    with create(path) as store:
        times = np.array([[1_700_000_000_123_456_789, 5]] * 2)
        store.extend(
            {"time": times, "x": [[123456.75, 0.5]] * 2, "near": np.array([1000.001, 1000.002])}
        )
    with viewer(path) as url:
        page.open(f"{url}#row=0")
        expected = ["1,700,000,000,123,456,789", "5", "123,457", "0.5"]
        page.wait(lambda: page.each(".legend .reading") == expected)
        assert not any(page.each(".entry", "node.scrollWidth > node.clientWidth"))
        page.open(f"{url}#view=keys&find=near")
        bins = page.wait(lambda: page.each(".columns > div", "node.title"))
        assert len({title.split()[0] for title in bins}) == len(bins) > 1


def test_markup_stays_text(page, tmp_path):
    path = tmp_path / MARKUP
    with create(path, consumers=[MARKUP]) as store, viewer(path) as url:
        store.attrs[MARKUP] = f"</td>{MARKUP}"
        odd = {f"a{MARKUP}": [f"</script>{MARKUP}"] * 3, f"b{MARKUP}": np.full(3, np.nan)}
        store.extend(steps(3) | odd | {"__proto__": np.ones((3, 8, 8), np.uint8)})
        for view, texts in (
            ("", [f"a{MARKUP}", f"{MARKUP}\t3\t", f"{MARKUP}\t</td>{MARKUP}", "__proto__"]),
            ("#view=keys", [f"b{MARKUP}", "__proto__"]),
            ("#episode=0", [f"a{MARKUP}", f"b{MARKUP}", f"</script>{MARKUP}", "__proto__"]),
            ("#episode=<b>bold", ["<b>bold"]),
        ):
            page.open(url + view)
            for text in texts:
                page.wait_for(text)
            page.wait_for(MARKUP, "#path")
            assert page.each("img, body script, :not(.entry) > b") == []
            assert page.run("document.title") == f"{MARKUP} · tdstore"


def test_data_without_episodes_is_browsed_by_rows_and_keys_can_be_chosen(page, path):
    with create(path) as store:
        store.extend({"x": np.arange(2500), "other": np.zeros(2500)})
    with viewer(path) as url:
        page.open(f"{url}#view=episodes")
        page.wait_for("This data has no episodes")
        page.click(".message a")
        page.wait_for("Rows 0 to 999")
        page.press("End")
        page.wait_for("Rows 2,000 to 2,499")
        page.wait(lambda: page.each(".reading") == ["2,499", "0"])
        page.enter("#find", "OTH")
        page.wait(lambda: page.each(".name") == ["other"])
        page.click("#overview")
        page.wait_for("This data has no episodes")
        page.wait(lambda: page.each(".name") == ["other"])


def test_a_deleted_store_and_a_stopped_viewer_are_reported(page, path):
    with create(path) as store:
        store.extend(steps(7))
    with viewer(path) as url:
        page.open(url)
        page.wait_for("Rows\n7")
        shutil.rmtree(path)
        page.wait_for("has been deleted or moved")
        with create(path) as store:
            store.extend(steps(9))
        page.wait_for("Rows\n9")
    page.wait_for("The viewer does not answer")


def test_the_page_works_through_a_tunnel_on_another_port(page, path):
    def pump(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    class Forward(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as far:
                threading.Thread(target=pump, args=(self.request, far), daemon=True).start()
                pump(far, self.request)

    with create(path) as store:
        store.extend(filmed(5))
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Forward) as tunnel, viewer(path) as url:
        tunnel.daemon_threads = True
        threading.Thread(target=tunnel.serve_forever, daemon=True).start()
        near = f"http://localhost:{tunnel.server_address[1]}"
        page.open(f"{near}{urlsplit(url).path[:-1]}#episode=0&step=2")
        wait_for_step(page, 2)
        tunnel.shutdown()
    assert all(url.startswith((near, "data:", "about:")) for url in page.requests)
