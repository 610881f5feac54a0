"""Carries IP packets between TUN devices after a delay. It runs as a process of its own.

Its arguments are a control socket and the delay in seconds. Each message on that socket is a
command and the last byte of a node's address, and is answered once it applies.
"""

import os
import select
import socket
import sys
import time
from collections import deque
from contextlib import suppress

MTU = 60_000  # so that there are few packets to carry
LINK, CUT, HEAL = range(3)  # LINK comes with the descriptor of the node's device
_SOURCE, _DESTINATION = 15, 19  # the last bytes of the addresses, in an IPv4 header


def route(control: socket.socket, delay: float) -> None:
    devices: dict[int, int] = {}
    cut: set[int] = set()
    on_the_way: deque[tuple[float, bytes]] = deque()
    while True:
        wait = max(on_the_way[0][0] - time.monotonic(), 0) if on_the_way else None
        readable, _, _ = select.select([control, *devices.values()], [], [], wait)
        for node, device in list(devices.items()):
            try:
                while device in readable:
                    on_the_way.append((time.monotonic() + delay, os.read(device, MTU)))
            except BlockingIOError:
                pass
            except OSError:  # the device went with its node
                os.close(devices.pop(node))
        while on_the_way and on_the_way[0][0] <= time.monotonic():
            _, packet = on_the_way.popleft()
            if packet[0] >> 4 == 4 and cut.isdisjoint((packet[_SOURCE], packet[_DESTINATION])):
                with suppress(KeyError, OSError):
                    os.write(devices[packet[_DESTINATION]], packet)
        if control in readable:
            message, descriptors, _, _ = socket.recv_fds(control, 2, 1)
            if not message:
                return
            command, node = message
            if command == LINK:
                devices[node] = descriptors[0]
            (cut.add if command == CUT else cut.discard)(node)
            control.send(b".")


if __name__ == "__main__":
    route(socket.socket(fileno=int(sys.argv[1])), float(sys.argv[2]))
