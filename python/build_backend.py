"""The PEP 517 backend. `tutti build` does the work, so building needs Go and a C compiler but no Python package."""

import gzip
import io
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

# An archive has no git history to take a version from, so it carries one here for `tutti build`.
_VERSION_FILE = "MODULE_VERSION"
_FILE_TIME = 315619200  # 1980-01-02, as in the wheel, so that equal sources give equal archives


def build_wheel(
    wheel_directory: str,
    config_settings: Mapping[str, object] | None = None,
    metadata_directory: str | None = None,
) -> str:
    """Build the wheel and return its name."""
    with _built_wheel() as wheel:
        shutil.copy(wheel, wheel_directory)
        return wheel.name


def build_sdist(sdist_directory: str, config_settings: Mapping[str, object] | None = None) -> str:
    """Pack the source and return the archive's name. Its metadata is the wheel's, so the two cannot differ."""
    files = {path.as_posix(): (path.read_bytes(), bool(path.stat().st_mode & 0o100)) for path in _source_files()}
    with _built_wheel() as wheel, zipfile.ZipFile(wheel) as contents:
        stem = "-".join(wheel.name.split("-")[:2])
        files["PKG-INFO"] = contents.read(f"{stem}.dist-info/METADATA"), False
        files[_VERSION_FILE] = subprocess.check_output([wheel.parent / "bin/tutti", "--version"]).split()[-1], False

    archive = Path(sdist_directory, f"{stem}.tar.gz")
    with gzip.GzipFile(archive, "wb", mtime=0) as packed, tarfile.TarFile(fileobj=packed, mode="w") as tar:
        for name, (data, executable) in sorted(files.items()):
            member = tarfile.TarInfo(f"{stem}/{name}")
            member.size, member.mtime, member.mode = len(data), _FILE_TIME, 0o755 if executable else 0o644
            tar.addfile(member, io.BytesIO(data))
    return archive.name


@contextmanager
def _built_wheel() -> Iterator[Path]:
    if shutil.which("go") is None:
        sys.exit("tutti: building needs Go, which is not on PATH; install it from https://go.dev/dl")
    with tempfile.TemporaryDirectory() as home:
        # With the settings of the command that it builds, Go compiles each package once.
        command = ["env", "CGO_ENABLED=0", "GOWORK=off", "go", "run", "-trimpath", "./cmd/tutti"]
        if status := subprocess.call([*command, "build", "--out", home]):
            sys.exit(status)  # it has said why
        yield next(Path(home).glob("*.whl"))


def _source_files() -> list[Path]:
    if Path(".git").exists():
        names = subprocess.check_output(["git", "ls-files", "-z"], text=True).split("\0")
        paths = [Path(name) for name in names]
    else:
        paths = [path for path in Path().rglob("*") if path.parts[0] not in {"build", "dist"}]
    return [path for path in paths if path.is_file() and "__pycache__" not in path.parts]
