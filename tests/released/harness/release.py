"""The released source and manual. They are read from git, so that no later edit can change them."""

import io
import re
import subprocess
import tarfile
from pathlib import Path

from .promise import expect

COMMIT = "6e5ad1948151b1d9a01fd77ffea159929582f1c4"
ROOT = Path(__file__).resolve().parents[3]
PROGRAMS = ROOT / "tests/released/programs"

# Added to the released crates' version. Cargo then cannot take one build's files for the other's,
# and each binary says which build it is.
MARK = f"+{COMMIT[:7]}"


def git(*arguments: str) -> bytes:
    done = subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, check=False)
    hint = f"The release is commit {COMMIT[:7]}. A shallow clone gets it with `git fetch --unshallow`."
    expect(done.returncode == 0, f"git {arguments[0]}: {done.stderr.decode().strip()}\n{hint}")
    return done.stdout


def read(path: str) -> str:
    return git("show", f"{COMMIT}:{path}").decode()


def paths(pattern: str) -> list[str]:
    names = git("ls-tree", "-r", "--name-only", COMMIT).decode().splitlines()
    return [name for name in names if re.fullmatch(pattern, name)]


def unpack(folder: Path) -> Path:
    """Writes the release's whole tree, unchanged but for the mark on its version."""
    with tarfile.open(fileobj=io.BytesIO(git("archive", COMMIT))) as archive:
        archive.extractall(folder, filter="data")
    rewrite(folder / "Cargo.toml", r'^(version = "[^"]+)', rf"\1{MARK}")
    rewrite(folder / "Cargo.lock", r'^(name = "jetjobs.*\nversion = "[^"]+)', rf"\1{MARK}")
    return folder


def rewrite(file: Path, pattern: str, replacement: str) -> None:
    text, changes = re.subn(pattern, replacement, file.read_text(), flags=re.MULTILINE)
    expect(changes > 0, f"the released {file.name} has nothing that matches {pattern}")
    file.write_text(text)
