"""What the build cache refuses. It needs no PyTorch, and compiles only an empty file."""

import errno
import os
import tempfile
from pathlib import Path
from unittest import mock

from warpweft._build import BuildError, Library, Tools, Unit, build, cache_folder


def expect_refusal(library, words):
    try:
        build(library)
    except BuildError as refusal:
        assert words in str(refusal), refusal
    else:
        raise AssertionError(f"no BuildError said '{words}'")


with tempfile.TemporaryDirectory() as scratch:
    os.environ["TORCH_EXTENSIONS_DIR"] = scratch
    os.umask(0)
    source, other = Path(scratch, "empty.cpp"), Path(scratch, "other")
    source.touch()
    other.write_text("kept")
    compiler = os.environ.get("CXX", "c++").split()
    empty = Library("empty", (Unit(source, (), ""),), lambda: Tools(compiler, compiler, []))

    with mock.patch("fcntl.flock", side_effect=OSError(errno.ENOSYS, "Function not implemented")):
        expect_refusal(empty, "has flock")

    lock = empty.path.with_suffix(".lock")
    lock.unlink()
    lock.symlink_to(other)
    expect_refusal(empty, "cannot write its cache")
    assert other.read_text() == "kept"
    lock.unlink()

    (built,) = build(empty)
    assert not any(each.stat().st_mode & 0o022 for each in [cache_folder(), *cache_folder().iterdir()])
    with mock.patch.dict(os.environ, LDFLAGS="-Wl,-rpath,/elsewhere"):
        assert empty.path != built

    anothers = mock.Mock(st_uid=os.geteuid() + 1, st_mode=cache_folder().stat().st_mode)
    with mock.patch.object(Path, "stat", return_value=anothers):
        expect_refusal(empty, "another user can write")
    cache_folder().chmod(0o777)
    expect_refusal(empty, "another user can write")
print("the cache is its user's alone")
