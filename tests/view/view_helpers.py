import base64
import http.client
import io
import json
from urllib.parse import urlencode, urlsplit

import numpy as np
import PIL.Image
import pytest

import tdstore
from tdstore._view.answers import Answers
from tdstore._view.replies import Query, to_json


def create(path, mode="x", **options):
    return tdstore.open(path, mode, output="numpy", flush_interval=None, **options)


def steps(count, reward=1.0, done=True):
    last = (np.arange(count) == count - 1) & done
    after = {"reward": np.full(count, reward, np.float32), "done": last}
    return {"obs": np.arange(2 * count, dtype=np.float32).reshape(count, 2), "next": after}


def get(url, name="", headers=None, method="GET", **query):
    """The status, the headers and the body."""
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.hostname, parts.port, timeout=60)
    target = parts.path + name + (f"?{urlencode(query)}" if query else "")
    connection.request(method, target, headers=headers or {})
    with connection.getresponse() as response:
        result = response.status, response.headers, response.read()
    connection.close()
    return result


class Asker:
    """Asks as the page does, but without a server, and until the answer is whole."""

    def __init__(self, path):
        self.answers = Answers(str(path))

    def once(self, question, **values):
        query = Query({name: str(value) for name, value in values.items()})
        body = to_json(self.answers.answer(question, query))
        return json.loads(body, parse_constant=pytest.fail)

    def __call__(self, question, **values):
        while (reply := self.once(question, **values)).get("is_busy"):
            pass
        return reply

    def step(self, row, **values):
        return dict(self("step", row=row, **values)["values"])


def unpack(text):
    return np.frombuffer(base64.b64decode(text))


def pixels(url):
    return np.asarray(PIL.Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))))
