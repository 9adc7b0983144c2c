"""The two builds: the release's, which is cached, and the working tree's."""

import hashlib
import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from . import release
from .promise import expect

TARGET = release.ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
CACHE = TARGET / "released"
RUST_PROGRAMS = release.PROGRAMS / "rust"
PRODUCT = ["jetjobs", "jetjobs-collector", "jetjobs-dispatcher", "jetjobs-worker"]
EXAMPLES = ["checksum-client", "checksum-worker", "resize-worker"]

# Asking for examples gives the dependencies the features that they have in `cargo test --workspace`,
# so they are not compiled a second time.
BUILD = ["cargo", "build", "--locked", "--workspace", "--examples"]


@dataclass(frozen=True)
class Build:
    name: str
    folder: Path

    def __truediv__(self, program: str) -> Path:
        return self.folder / program

    def read(self, path: str) -> str:
        """A file of the source that this build was made from."""
        return release.read(path) if self is RELEASED else (release.ROOT / path).read_text()


def cache_key() -> str:
    """The commit, and a digest of our own programs that are built on its crate."""
    sources = b"".join(file.read_bytes() for file in sorted(RUST_PROGRAMS.rglob("*.rs")))
    return f"{release.COMMIT[:7]}-{hashlib.sha256(sources).hexdigest()[:8]}"


NEW = Build("new", TARGET / "debug")
RELEASED = Build("released", CACHE / cache_key())


def build_both() -> None:
    compile_in(release.ROOT, TARGET, PRODUCT)
    if not RELEASED.folder.exists():
        build_release()


def build_release() -> None:
    """Builds in a target folder of its own, and keeps only the programs."""
    shutil.rmtree(CACHE, ignore_errors=True)
    CACHE.mkdir(parents=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        source, target, finished = (Path(scratch, name) for name in ("source", "target", "finished"))
        shutil.copytree(RUST_PROGRAMS, release.unpack(source) / "examples/examples")
        borrow_dependencies(target / "debug")
        compile_in(source, target, PRODUCT + EXAMPLES)

        finished.mkdir()
        for program in PRODUCT + EXAMPLES + [f"examples/{file.stem}" for file in RUST_PROGRAMS.glob("*.rs")]:
            shutil.copy(target / "debug" / program, finished)
        finished.rename(RELEASED.folder)


def borrow_dependencies(folder: Path) -> None:
    """Copies other people's compiled crates. Cargo uses those whose version and features match."""
    for pattern in (".fingerprint/*", "build/*", "deps/lib*", "deps/*.d"):
        for path in NEW.folder.glob(pattern):
            if "jetjobs" not in path.name:
                copy = folder / path.relative_to(NEW.folder)
                copy.parent.mkdir(parents=True, exist_ok=True)
                (shutil.copytree if path.is_dir() else shutil.copy2)(path, copy)


def compile_in(workspace: Path, target: Path, programs: list[str]) -> None:
    command = [*BUILD, f"--target-dir={target}", *(f"--bin={program}" for program in programs)]
    status = subprocess.run(command, cwd=workspace, check=False).returncode
    expect(status == 0, f"the build in {workspace} failed")


def check_builds_differ() -> None:
    """A net that tested one build against itself would pass whatever had changed."""
    for build in (RELEASED, NEW):
        for program in (build / name for name in PRODUCT):
            expect(program.exists(), f"{program} is missing: run without --no-build")
            version = subprocess.check_output([program, "--version"], text=True).strip()
            is_released = version.endswith(release.MARK)
            expect(is_released == (build is RELEASED), f"{program} is not the {build.name} build: {version}")
