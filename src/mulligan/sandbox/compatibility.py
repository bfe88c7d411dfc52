"""Keeps standard library code working where it needs a system call that the sandbox denies.

Landlock cannot restrict `chmod` or `utime` to a directory, so the program sends those calls to
the worker. POSIX semaphores need /dev/shm, which other processes share, so `multiprocessing` gets
semaphores that work between threads.
"""

import _thread
import errno
import json
import os
import posix
import sys
import time
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

REQUEST_FD, RESPONSE_FD = 4, 5
"""The program's ends of the two pipes for metadata requests."""
_RECURSIVE_MUTEX = 0
_request_lock = _thread.allocate_lock()


def install_replacements() -> None:
    """Call once in the worker, whose forks inherit them. The worker itself must use `posix`."""
    replacements: dict[str, Callable[..., None]] = {
        "chmod": _request_chmod,
        "utime": _request_utime,
    }
    for name, replacement in replacements.items():
        for supported in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            supported.add(replacement)
        setattr(os, name, replacement)
    os.fchmod = _request_chmod  # type: ignore[assignment]
    sys.meta_path.insert(0, _MultiprocessingFinder())


def apply_metadata_request(request: bytes, scratch_directory: Path) -> int:
    """Run in the worker. Returns 0 or an errno. `request` is untrusted.

    The file is identified by its inode, and must be found below `scratch_directory`. No program
    can create a link, so the path cannot be redirected between the search and the change.
    """
    try:
        operation, device, inode, value = json.loads(request)
        for directory, subdirectories, files in scratch_directory.walk():
            for path in (directory / name for name in [*subdirectories, *files]):
                status = path.lstat()
                if (status.st_dev, status.st_ino) == (device, inode) and not path.is_symlink():
                    if operation == "chmod":
                        posix.chmod(path, value & 0o777)
                    else:
                        posix.utime(path, ns=tuple(value))
                    return 0
    except OSError as error:
        return error.errno or errno.EPERM
    except ValueError, TypeError, OverflowError, RecursionError:
        return errno.EINVAL
    return errno.EPERM


def _send_request(operation: str, path: Any, dir_fd: int | None, value: object) -> None:
    status = os.stat(path, dir_fd=dir_fd)
    with _request_lock:
        os.write(REQUEST_FD, json.dumps([operation, status.st_dev, status.st_ino, value]).encode())
        [error_number] = os.read(RESPONSE_FD, 1)
    if error_number:
        raise OSError(error_number, os.strerror(error_number), path)


def _request_chmod(
    path: Any, mode: int, *, dir_fd: int | None = None, follow_symlinks: bool = True
) -> None:
    _send_request("chmod", path, dir_fd, mode)


def _request_utime(
    path: Any,
    times: tuple[float, float] | None = None,
    *,
    ns: tuple[int, int] | None = None,
    dir_fd: int | None = None,
    follow_symlinks: bool = True,
) -> None:
    seconds = times or (time.time(),) * 2
    _send_request("utime", path, dir_fd, ns or [int(value * 1e9) for value in seconds])


class _ThreadSemLock:
    """The interface of `_multiprocessing.SemLock`, for the threads of one process."""

    SEM_VALUE_MAX = 2**31 - 1
    name = None  # a name would be registered with the resource tracker, which is a process
    handle = 0

    def __init__(self, kind: int, value: int, maxvalue: int, *_: object) -> None:
        import threading

        self.kind, self.maxvalue = kind, maxvalue
        self._value, self._owner, self._acquire_count = value, 0, 0
        self._condition = threading.Condition()

    def acquire(self, block: bool = True, timeout: float | None = None) -> bool:
        with self._condition:
            if not (self.kind == _RECURSIVE_MUTEX and self._is_mine()):
                if not self._condition.wait_for(self._get_value, timeout if block else 0):
                    return False
                self._value -= 1
                self._owner = _thread.get_ident()
            self._acquire_count += 1
            return True

    def release(self) -> None:
        with self._condition:
            if self.kind == _RECURSIVE_MUTEX and not self._is_mine():
                raise AssertionError("attempt to release recursive lock not owned by thread")
            if self._value >= self.maxvalue:
                raise ValueError("semaphore or lock released too many times")
            self._acquire_count -= 1
            if self.kind != _RECURSIVE_MUTEX or not self._acquire_count:
                self._value += 1
                self._condition.notify()

    __enter__ = acquire

    def __exit__(self, *_: object) -> None:
        self.release()

    def _is_mine(self) -> bool:
        return self._acquire_count > 0 and self._owner == _thread.get_ident()

    def _count(self) -> int:
        return self._acquire_count

    def _get_value(self) -> int:
        return self._value

    def _is_zero(self) -> bool:
        return not self._value


def _replace_semaphores(module: Any) -> None:
    module._multiprocessing.SemLock = _ThreadSemLock


def _use_temporary_directory(module: Any) -> None:
    module.Arena._dir_candidates = []


def _default_to_fork(module: Any) -> None:
    """The fork server can fail while pickling, before the attempt to start a process is seen."""
    module.context._default_context._default_context = module.get_context("fork")


_PATCHES: dict[str, Callable[[ModuleType], None]] = {
    "multiprocessing": _default_to_fork,
    "multiprocessing.heap": _use_temporary_directory,
    "multiprocessing.synchronize": _replace_semaphores,
}


class _MultiprocessingFinder:
    """Applies `_PATCHES` on import, so that other programs do not pay for loading the package."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _PATCHES or not (spec := PathFinder.find_spec(name, path)):
            return None
        loader: Any = spec.loader
        execute_module = loader.exec_module

        def execute_and_patch(module: ModuleType) -> None:
            execute_module(module)
            _PATCHES[name](module)

        loader.exec_module = execute_and_patch
        return spec
