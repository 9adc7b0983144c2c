"""Rust source that was written for the released crate."""

import re
import shutil
import tomllib
from pathlib import Path

from harness import manual, release
from harness.build import RUST_PROGRAMS, TARGET
from harness.lab import Lab
from harness.promise import expect, promise


@promise("The released Rust examples compile unchanged against the new crate.")
def examples(lab: Lab) -> None:
    check_against_new_crate(lab, "--bins", "--tests")


@promise("The Rust code in the released manual and API docs compiles unchanged against the new crate.")
def docs(lab: Lab) -> None:
    pages = {page: manual.blocks(release.read(page), "rust") for page in release.paths(manual.PAGES)}
    for file in release.paths(r"crates/sdk/src/.*\.rs"):
        comments = re.findall(r"^\s*//[/!] ?(?:# )?(.*\n)", release.read(file), re.MULTILINE)
        pages[file] = manual.blocks("".join(comments), "", "no_run")
    expect(any(pages.values()), "no Rust code was found in the released docs")

    for page, blocks in pages.items():
        for number, code in enumerate(blocks, start=1):
            # As rustdoc does, since a block may hold statements as well as items.
            name = re.sub(r"\W", "-", f"{page}-{number}")
            lab.write(f"release/examples/examples/{name}.rs", f"#![allow(warnings)] fn main() {{\n{code}}}\n")
    check_against_new_crate(lab, "--examples")


@promise("Every public item of the released crate is in the new one, with the same types.")
def public_items(lab: Lab) -> None:
    shutil.copytree(RUST_PROGRAMS, lab.released_tree / "examples/examples")
    check_against_new_crate(lab, "--examples")


def check_against_new_crate(lab: Lab, *targets: str) -> None:
    """Makes the released examples a user's project, which depends on the working tree's crate alone."""
    project = lab.released_tree
    for folder in ("crates", "services"):
        shutil.rmtree(project / folder)
    manifest = project / "Cargo.toml"
    release.rewrite(manifest, r"^(default-)?members = .*", r'\1members = ["examples"]')
    release.rewrite(manifest, r"^jetjobs = .*", f"jetjobs = {{ path = '{new_crate()}' }}")
    shutil.copy(release.ROOT / "Cargo.lock", project)

    # The target folder is safe to share, because none of the release's libraries is left to compile.
    options = [f"--manifest-path={manifest}", f"--target-dir={TARGET}", "--message-format=short"]
    status, _, messages = lab.attempt(
        ["cargo", "check", "--quiet", "--keep-going", *options, *targets], seconds=1800
    )
    expect(status == 0, messages.strip())


def new_crate() -> Path:
    manifest = tomllib.loads((release.ROOT / "Cargo.toml").read_text())
    return release.ROOT / str(manifest["workspace"]["dependencies"]["jetjobs"]["path"])
