"""A copy of the task process from before its first thread, socket or CUDA call, for others to be forked from.

A new interpreter would take seconds to import torch, and a fork of the working task would inherit held locks.
"""

import ctypes
import gc
import os
import signal
import socket
import struct
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NoReturn

_NUMBER = struct.Struct("q")
_START = 0
_MOST_DESCRIPTORS = 8
_PR_SET_PDEATHSIG = 1


class ForkServer:
    def __init__(self, main: Callable[..., object]) -> None:
        """Each process runs `main` on the descriptors that `start` was given."""
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            _fork(lambda: _serve(theirs, main), self._socket)

    def start(self, descriptors: Sequence[int]) -> int:
        return self._ask(_START, descriptors)

    def end(self, pid: int) -> str:
        """Kills the process and its group, and says how it ended. Until then its number stays taken."""
        status = self._ask(pid, [])
        if status < 0:
            return f"was killed by signal {-status} ({signal.strsignal(-status)})"
        return f"exited with status {status}"

    def _ask(self, number: int, descriptors: Sequence[int]) -> int:
        with suppress(ConnectionError):
            socket.send_fds(self._socket, [_NUMBER.pack(number)], descriptors)
            if answer := self._socket.recv(_NUMBER.size):
                return int(_NUMBER.unpack(answer)[0])
        # The coordinator replaces a task process that ends, and with it this server.
        os.write(2, b"the process that starts the rewards' processes has ended\n")
        os._exit(1)


def _serve(requests: socket.socket, main: Callable[..., object]) -> None:
    # A collection would touch every inherited object, and so copy its page.
    gc.freeze()
    while True:
        request, descriptors, _, _ = socket.recv_fds(requests, _NUMBER.size, _MOST_DESCRIPTORS)
        if not request:
            return
        [pid] = _NUMBER.unpack(request)
        requests.send(_NUMBER.pack(_start(main, descriptors, requests) if pid == _START else _end(pid)))


def _start(main: Callable[..., object], descriptors: list[int], requests: socket.socket) -> int:
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    pid = _fork(lambda: main(*descriptors), requests)
    os.setpgid(pid, pid)
    for descriptor in descriptors:
        os.close(descriptor)
    return pid


def _end(pid: int) -> int:
    os.kill(pid, signal.SIGKILL)
    with suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _fork(body: Callable[[], object], parents_socket: socket.socket) -> int:
    parent = os.getpid()
    if (pid := os.fork()) == 0:
        parents_socket.close()
        _live(body, parent)
    return pid


def _live(body: Callable[[], object], parent: int) -> NoReturn:
    try:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() == parent:
            body()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)
