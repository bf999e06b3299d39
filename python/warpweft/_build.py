"""Compiles shared libraries into a cache, once for all the processes that share it. It needs no PyTorch."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import platform
import shlex
import shutil
import stat
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

_WRITABLE_BY_OTHERS = stat.S_IWGRP | stat.S_IWOTH


class BuildError(ImportError):
    """The back end could not be compiled. The message says what is missing, or has the compiler's output."""


@dataclass(frozen=True)
class Unit:
    """One run of the compiler. `inputs` is a digest of all that it reads, and of what `Library.tools` depends on."""

    source: Path
    flags: tuple[str, ...]
    inputs: str

    @property
    def object(self) -> Path:
        return cache_folder() / f"{self.source.stem}-{digest(self.source, self.inputs, *self.flags)}.o"


@dataclass(frozen=True)
class Tools:
    compile: Sequence[str]
    link: Sequence[str]
    libraries: Sequence[str]


@dataclass(frozen=True)
class Library:
    """`tools` is called only for a build, so a cached library needs no compiler."""

    name: str
    units: tuple[Unit, ...]
    tools: Callable[[], Tools]

    @property
    def path(self) -> Path:
        key = digest(*(unit.object.name for unit in self.units), *words_of("LDFLAGS"))
        return cache_folder() / f"{self.name}-{key}.so"


def cache_folder() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    extensions = os.environ.get("TORCH_EXTENSIONS_DIR") or f"{caches}/torch_extensions"
    return Path(os.path.expanduser(extensions), "warpweft").absolute()


def digest(*parts: str | Path) -> str:
    """A path stands for the contents of its C++ files, so a package that is installed again keeps its cache."""
    hashed = hashlib.sha256(f"{platform.machine()} {os.confstr('CS_GNU_LIBC_VERSION')}".encode())
    for part in parts:
        if isinstance(part, str):
            hashed.update(part.encode() + b"\0")
            continue
        for file in sorted(part.rglob("*.hpp")) if part.is_dir() else [part]:
            hashed.update(file.read_bytes() + b"\0")
    return hashed.hexdigest()[:16]


def words_of(variable: str) -> list[str]:
    return shlex.split(os.environ.get(variable, ""))


def require(compiler: Sequence[str], flags: Sequence[str], program: str, otherwise: str) -> None:
    """Raises `otherwise` unless the compiler accepts `program`."""
    command = [*compiler, "-x", "c++", "-", *flags, "-o", os.devnull]
    tried = subprocess.run(command, input=program, capture_output=True, text=True, errors="replace")
    if tried.returncode != 0:
        raise BuildError(f"{otherwise}\n\n{shlex.join(command)} said:\n{tried.stderr.strip()}")


def host_compiler() -> list[str]:
    compiler = words_of("CXX") or ["c++"]
    cure = "Install GCC 11 or later (apt install g++, or dnf install gcc-c++), or name a compiler in CXX."
    if shutil.which(compiler[0]) is None:
        raise BuildError(
            f"warpweft needs a C++ compiler for its first import, and '{compiler[0]}' was not found. {cure}"
        )
    compiler = [*compiler, "-std=c++20", *words_of("CXXFLAGS")]
    require(compiler, ["-fsyntax-only"], "#include <span>\nstd::span<int> s;", f"warpweft needs C++20. {cure}")
    return compiler


def say(message: str) -> None:
    print(f"warpweft: {message}\n", end="", file=sys.stderr, flush=True)  # in one write, as ranks share the stream


def build(*libraries: Library) -> list[Path]:
    """Returns their paths. One process builds those that the cache lacks, and the others wait for it."""
    _prepare_cache()
    paths = [library.path for library in libraries]
    with contextlib.ExitStack() as locks:
        for path in sorted(path for path in paths if not path.exists()):
            locks.enter_context(_locked(path))
        missing = [library for library, path in zip(libraries, paths) if not path.exists()]
        if missing:
            _compile_and_link(missing)
    return paths


def _unwritable(refusal: OSError) -> BuildError:
    return BuildError(f"warpweft cannot write its cache ({refusal}). Set TORCH_EXTENSIONS_DIR to a writable folder.")


def _prepare_cache() -> None:
    """Its libraries run as this user, so only this user or root may put one there. Others may read it."""
    folder = cache_folder()
    try:
        folder.mkdir(mode=0o755, parents=True, exist_ok=True)
        facts = folder.stat()
    except OSError as refusal:
        raise _unwritable(refusal) from None
    if facts.st_uid not in (0, os.geteuid()) or facts.st_mode & _WRITABLE_BY_OTHERS:
        raise BuildError(
            f"warpweft will not load code from {folder}, since another user can write there (owner {facts.st_uid}, "
            f"mode {stat.S_IMODE(facts.st_mode):o}). Delete it, or set TORCH_EXTENSIONS_DIR to a folder of your own."
        )


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """The lock ends with its process, so a build that was killed holds nobody up."""
    try:
        lock = os.fdopen(os.open(path.with_suffix(".lock"), os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600), "w")
    except OSError as refusal:
        raise _unwritable(refusal) from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"waiting for another process to build {path.name}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        except OSError as refusal:
            raise BuildError(
                f"warpweft cannot lock a file in {path.parent} ({refusal}). Set TORCH_EXTENSIONS_DIR to a folder on a "
                "file system that has flock, such as a local disk."
            ) from None
        yield


def _produce(command: Sequence[str], target: Path) -> None:
    """The target appears whole or not at all."""
    partial = target.with_name(f"{platform.node()}-{os.getpid()}-{target.name}")
    try:
        ran = subprocess.run([*command, "-o", str(partial)], capture_output=True, text=True, errors="replace")
        if ran.returncode != 0:
            raise BuildError(
                f"warpweft could not build {target.name}:\n{shlex.join(command)}\n{ran.stdout}{ran.stderr}"
            )
        sys.stderr.write(ran.stderr)
        partial.chmod(partial.stat().st_mode & ~_WRITABLE_BY_OTHERS)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _compile_and_link(libraries: Sequence[Library]) -> None:
    tools = [library.tools() for library in libraries]
    steps = [
        ([*using.compile, *unit.flags, "-c", str(unit.source)], unit.object)
        for library, using in zip(libraries, tools)
        for unit in library.units
        if not unit.object.exists()
    ]
    jobs = os.environ.get("MAX_JOBS", "").strip()
    workers = int(jobs) if jobs.isdigit() and int(jobs) > 0 else len(os.sched_getaffinity(0))
    names = " and ".join(library.name for library in libraries)
    say(f"building {names} in {cache_folder()}: {len(steps)} files, {workers} at a time. This happens once.")
    began = time.monotonic()
    pool = ThreadPoolExecutor(workers)
    try:
        list(pool.map(lambda step: _produce(*step), steps))
    finally:
        pool.shutdown(cancel_futures=True)
    for library, using in zip(libraries, tools):
        objects = [str(unit.object) for unit in library.units]
        _produce([*using.link, "-shared", *objects, *using.libraries], library.path)
    say(f"built in {time.monotonic() - began:.0f} s")
