"""The manual's code, the example, and the cluster that the example starts."""

import re
import runpy

import ray
from helpers import ROOT


def test_the_cluster_stays_on_loopback(cluster):
    assert {node["NodeManagerAddress"] for node in ray.nodes()} == {"127.0.0.1"}
    assert cluster.address.startswith("127.0.0.1:")
    assert "dashboard" not in cluster.head_node.all_processes


def test_the_manuals_code_runs(nodes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / "ray.md").read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    assert list(tmp_path.iterdir())


def test_the_example_trains(nodes, tmp_path, capsys):
    """On this cluster, which saves half a minute. The benchmark runs it whole."""
    runpy.run_path(ROOT / "docs" / "examples" / "ray_shards.py")["train"](tmp_path, rounds=2)
    output = capsys.readouterr().out
    assert "weights 3: 2,000 rows" in output
    assert "shard-0-of-2: 1,000 rows\nshard-1-of-2: 1,000 rows" in output
