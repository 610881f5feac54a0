"""The viewer's pages for 10 GB beside 100 MB, in headless Chromium.

Each load has a viewer that has just started, and so knows nothing of the store. A time runs from
the browser's first request until the page has drawn what is named.
"""

import statistics
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from measure import record, record_row, run, sized
from report import cells
from tensordict import TensorDict
from workloads import fill, pixel_rows, read_into_cache, state_rows

import tdstore

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests" / "view"))
from browser import Browser, chromium, viewer

SIZES = {"100 MB": sized(10**8, 10**7), "10 GB": sized(10**10, 10**8)}
HAS = "document.querySelector('{}')".format
FIRST_PAGE = f"{HAS('.tables table')} && {HAS('.curves .dots')}"
ALL_LISTED = f"{FIRST_PAGE} && !{HAS('.figures')}.textContent.includes('listing')"
EPISODE = f"{HAS('.plot .line')} && {HAS('.position')}.textContent"


def watch(browser: Browser, condition: str, start: str = "0") -> float:
    """Microseconds from `start` to the first frame at which the condition holds."""
    script = f"""new Promise((resolve) => {{
        const look = () => ({condition}) ? resolve(performance.now()) : requestAnimationFrame(look);
        look();
    }}).then((now) => now - {start})"""
    return 1000 * browser.run(script)


def load(browser: Browser, path: Path, fragment: str, condition: str) -> float:
    with viewer(path) as url:
        browser.open(url + fragment)
        taken = watch(browser, condition)
        browser.open(None)
    return taken


def compare(folder: Path, name: str, make: Callable[[int], TensorDict], chunk_rows: int) -> None:
    chunk, middles = make(chunk_rows), {}
    for size, count in SIZES.items():
        with tdstore.open(folder / size, "x") as store:
            fill(store.extend, chunk, max(round(count / chunk.bytes()), 1) * chunk_rows)
            middles[size] = int(store.locate(len(store) // 2)[0])
    for size in SIZES:
        read_into_cache(folder / size)
    with chromium() as browser:
        for page, fragment, condition, must in (
            ("the first page", "", FIRST_PAGE, 3),
            ("an episode", "#episode={}", EPISODE, 3),
            ("the first page, with every episode listed", "", ALL_LISTED, None),
        ):
            taken: dict[str, list[float]] = {size: [] for size in SIZES}
            for _ in range(sized(5 if must else 1, 1)):
                for size, times in taken.items():
                    times.append(
                        load(browser, folder / size, fragment.format(middles[size]), condition)
                    )
            small, large = map(statistics.median, taken.values())
            record(f"{name}, 10 GB: {page}", large, "100 MB", small, must=must, cost=True)


def state(folder: Path) -> None:
    compare(folder, "state", state_rows, 25_000)


def pixels(folder: Path) -> None:
    def episode(count: int) -> TensorDict:
        rows = pixel_rows(count)
        rows["next", "done"][-1] = True
        return rows

    compare(folder, "pixels", episode, 200)


def many_episodes(folder: Path) -> None:
    count = sized(5_000_000, 100_000)
    with tdstore.open(folder / "store", "x") as store:
        for _ in range(count // 50_000):
            store.extend({"reward": torch.randn(100_000), "done": torch.arange(100_000) % 2 == 1})

    def note(what: str, taken: float) -> None:
        record_row({f"With {count:,} episodes": what, "Time": cells.duration(taken)})

    with chromium() as browser, viewer(folder / "store") as url:
        browser.open(f"{url}#view=episodes")
        note("The table's first rows", watch(browser, HAS("tbody a")))
        listed = f"!{HAS('.status')}.textContent.includes('listing')"
        note("Every episode is listed", watch(browser, listed))
        taken = []
        for _ in range(5):
            first = f"{HAS('tbody a')}.textContent"
            browser.run(f"before = {first}, start = performance.now()")
            browser.run(f"{HAS('button[name=return]')}.click()")
            taken.append(watch(browser, f"{first} != before", "start"))
        note("Sorting by return", statistics.median(taken))


def playback(folder: Path) -> None:
    count = sized(240, 30)
    ramp = torch.linspace(40, 200, 640)[:, None]
    frames = (ramp + 3 * torch.randn(30, 480, 640, 3)).to(torch.uint8).repeat(count // 30, 1, 1, 1)
    with tdstore.open(folder / "store", "x", jpeg=["front", "wrist"]) as store:
        store.attrs["fps"] = 60
        store.add_episode(
            {"front": frames, "wrist": frames, "state": torch.rand(count, 7).cumsum(0)}
        )
    with chromium() as browser, viewer(folder / "store") as url:
        browser.call("Network.disable")  # which would report every frame
        browser.open(f"{url}#episode=0")
        watch(browser, EPISODE)
        browser.run(f"start = performance.now(), {HAS('.play')}.click()")
        at_end = f"{HAS('.position')}.textContent.startsWith('Step {count - 1} ')"
        rate = (count - 1) / watch(browser, at_end, "start") * 1e6
    record_row(
        {
            "Playing": "Two 480 x 640 JPEG cameras, asked for 60",
            "Steps a second": cells.number(rate),
        }
    )


if __name__ == "__main__":
    run(state, pixels, many_episodes, playback)
