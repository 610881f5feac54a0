"""A Ray cluster whose nodes each have a network, processes and a disk of their own.

The nodes reach each other only through router.py, and have no route to anything else. The caller
is the head node. It needs iproute2, /dev/net/tun and the right to make namespaces.
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import router

sys.path.append(str(Path(__file__).parents[2] / "docs" / "examples"))

# Whatever runs in these namespaces dies with the `unshare` process.
_UNSHARE = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount", "--mount-proc"]
_TUNSETIFF, _IFF_TUN, _IFF_NO_PI = 0x400454CA, 0x1, 0x1000
_HEAD = 1


def enter_namespaces() -> None:
    """Runs this program again from its start, cut off from the machine's own network."""
    if "TDSTORE_IN_NAMESPACES" not in os.environ:
        as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
        path = os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/sbin"])
        settings = os.environ | {"TDSTORE_IN_NAMESPACES": "1", "PATH": path}
        os.execvpe("unshare", [*_UNSHARE, *as_root, sys.executable, *sys.orig_argv[1:]], settings)


def address_of(number: int) -> str:
    return f"10.77.0.{number}"


def _ip(*arguments: object) -> None:
    subprocess.run(["ip", *map(str, arguments)], check=True)


def _bring_up(number: int) -> None:
    _ip("link", "set", "lo", "up")
    _ip("address", "add", f"{address_of(number)}/24", "dev", f"link{number}")
    _ip("link", "set", f"link{number}", "mtu", router.MTU, "up")


class Node(NamedTuple):
    id: str  # Ray's
    number: int
    disk: Path  # where the others see what this node has at `Network.disk`
    process: subprocess.Popen[str]


class Network:
    def __init__(self, folder: Path, control: socket.socket) -> None:
        self.disk = folder / "disk"  # another folder on each node
        self.disk.mkdir()
        self.nodes: list[Node] = []
        self._control = control
        self._last_number = _HEAD
        self._link(_HEAD)
        _bring_up(_HEAD)

    def _tell_router(self, command: int, number: int, *descriptors: int) -> None:
        socket.send_fds(self._control, [bytes([command, number])], descriptors)
        assert self._control.recv(1)

    def _link(self, number: int) -> None:
        device = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
        request = struct.pack("16sH22x", f"link{number}".encode(), _IFF_TUN | _IFF_NO_PI)
        fcntl.ioctl(device, _TUNSETIFF, request)
        self._tell_router(router.LINK, number, device)
        os.close(device)

    def add_node(self, disk: Path | None = None) -> Node:
        """With an empty disk, or with that of a node that was killed."""
        import ray

        number = self._last_number = self._last_number + 1
        disk = disk or self.disk.with_name(f"disk{number}")
        disk.mkdir(exist_ok=True)
        arguments = [number, ray.get_runtime_context().gcs_address, disk, self.disk]
        command = [*_UNSHARE, sys.executable, __file__, *map(str, arguments)]
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        process = subprocess.Popen(command, **pipes)
        assert process.stdout.readline() == "unshared\n"
        self._link(number)
        _ip("link", "set", f"link{number}", "netns", process.pid)
        print(file=process.stdin, flush=True)
        node_id = process.stdout.readline().strip()
        assert node_id, f"node {number} did not start"
        self.nodes.append(node := Node(node_id, number, disk, process))
        return node

    def kill(self, node: Node) -> None:
        """All its processes die and nothing is sent, as when a machine fails."""
        self._tell_router(router.CUT, node.number)
        self.nodes.remove(node)
        with node.process:
            node.process.kill()

    @contextmanager
    def partition(self, node: Node) -> Iterator[None]:
        """Drops every packet to and from the node."""
        self._tell_router(router.CUT, node.number)
        try:
            yield
        finally:
            self._tell_router(router.HEAL, node.number)

    def bytes_received(self) -> int:
        """By the head node."""
        return int(Path("/proc/net/dev").read_text().partition(f"link{_HEAD}:")[2].split()[0])

    def tries_to_leave(self) -> int:
        """How often any node has looked for a route to an address outside this network."""
        tries = 0
        for process in ["self", *(node.process.pid for node in self.nodes)]:
            names, values = Path(f"/proc/{process}/net/snmp").read_text().splitlines()[:2]
            tries += int(values.split()[names.split().index("OutNoRoutes")])
        return tries


@contextmanager
def network_cluster(
    nodes: int, delay: float, system_config: dict[str, Any] | None = None
) -> Iterator[Network]:
    """Starts a head node and `nodes` others. Each packet takes `delay` seconds on its way."""
    from local_cluster import local_cluster

    assert "TDSTORE_IN_NAMESPACES" in os.environ, "call enter_namespaces() first"
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            command = [sys.executable, router.__file__, str(theirs.fileno()), str(delay)]
            stack.enter_context(subprocess.Popen(command, pass_fds=[theirs.fileno()]))
        network = Network(folder, stack.enter_context(control))
        head = {"node_ip_address": address_of(_HEAD), "num_cpus": 0}
        stack.enter_context(local_cluster(1, system_config, **head))
        stack.callback(lambda: [network.kill(node) for node in list(network.nodes)])
        for _ in range(nodes):
            network.add_node()
        yield network


def _run_node(number: int, gcs_address: str, own_disk: str, disk: str) -> None:
    print("unshared", flush=True)
    input()  # for the device
    _bring_up(number)
    subprocess.run(["mount", "--bind", own_disk, disk], check=True)
    from local_cluster import NODE_OPTIONS
    from ray._private.node import Node as RayNode
    from ray._private.parameter import RayParams

    ports = {"node_manager_port": 0, "min_worker_port": 0, "max_worker_port": 0}
    place = {"gcs_address": gcs_address, "node_ip_address": address_of(number)}
    params = RayParams(num_cpus=1, object_store_memory=150 << 20, **NODE_OPTIONS | ports | place)
    print(RayNode(params, head=False).node_id, flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    _run_node(int(sys.argv[1]), *sys.argv[2:])
