"""Standard library code that starts no process works in the sandbox."""

from mulligan.sandbox.pool import Limits, run_programs

SETUP = """
import multiprocessing as mp, os, pathlib, shutil
os.mkdir('d'); pathlib.Path('d/f').write_text('x')
"""
PROGRAMS = [
    "from multiprocessing.pool import ThreadPool\n"
    "with ThreadPool(4) as pool: assert pool.map(abs, [-1, -2]) == [1, 2]",
    "from multiprocessing.dummy import Pool\n"
    "pool = Pool(); assert list(pool.imap(abs, [-1])) == [1]; pool.close(); pool.join()",
    "queue = mp.JoinableQueue(); queue.put(3); assert queue.get() == 3; queue.task_done()",
    "lock = mp.Lock()\nwith lock: assert not lock.acquire(False)\nassert lock.acquire(timeout=1)",
    "lock = mp.RLock()\nwith lock, lock: pass\nassert not lock.locked()",
    "import threading; event = mp.Event(); threading.Timer(0.01, event.set).start()\n"
    "assert event.wait(2)",
    "value = mp.Value('i', 3)\nwith value.get_lock(): value.value += 1\nassert value.value == 4",
    "shutil.copy('d/f', 'g'); assert open('g').read() == 'x'",
    "os.utime('d/f', (5, 7)); os.chmod('d/f', 0o640); shutil.copy2('d/f', 'g')\n"
    "assert (os.stat('g').st_mtime, os.stat('g').st_mode & 0o777) == (7, 0o640)",
    "shutil.copytree('d', 'e'); shutil.move('e', 'd'); assert os.path.exists('d/e/f')",
    "shutil.unpack_archive(shutil.make_archive('a', 'gztar', 'd'), 'e'); open('e/f')",
    "os.utime('d/f', (0, 0)); pathlib.Path('d/f').touch(); assert os.stat('d/f').st_mtime > 0",
    "import fcntl; file = open('d/f'); fcntl.flock(file, fcntl.LOCK_EX)\n"
    "os.fchmod(file.fileno(), 0o600); os.umask(0o27); assert os.umask(0) == 0o27",
    "import sqlite3; c = sqlite3.connect('db'); c.execute('create table t (x)'); c.commit()",
    "import subprocess\ntry: subprocess.run('true')\nexcept OSError: pass",
]


def test_programs_without_processes_pass():
    verdicts = run_programs([[SETUP, source] for source in PROGRAMS], Limits())
    assert {s: v.reason for s, v in zip(PROGRAMS, verdicts, strict=True) if not v.passed} == {}


def test_metadata_of_readable_files_cannot_be_changed(monkeypatch, tmp_path):
    library = tmp_path / "libexample.so"
    library.write_bytes(b"\x7fELF".ljust(16, b"\0") + b"\3\0")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=":")
    status_before = library.stat()
    actions = [
        "os.fchmod(file.fileno(), 0o777)",
        "os.utime(file.fileno(), (0, 0))",
        "posix.chmod(file.name, 0o777)",
        "os.symlink(file.name, 'link')",
        "os.chmod('..', 0o777)",
    ]
    setup = f"import os, posix; file = open({str(library)!r})"
    control, *verdicts = run_programs([[setup, action] for action in ["", *actions]], Limits())
    assert control.passed
    assert all("[Errno" in verdict.reason for verdict in verdicts), verdicts
    assert library.stat().st_ctime_ns == status_before.st_ctime_ns


def test_malformed_metadata_requests_do_not_stop_the_worker():
    requests = [b"nonsense", b"[" * 4000, b'["chmod", 1]', b"\xff", b'["utime", 0, 0, null]']
    source = "import os; os.write(4, {!r}); assert os.read(5, 1) != bytes(1)"
    verdicts = run_programs([[source.format(request)] for request in requests], Limits())
    assert all(verdict.passed for verdict in verdicts), verdicts
