"""Checks the rules of docs/architecture.md: who may reach the broker, and no circles between modules."""

import graphlib
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import tomllib

RustPath = tuple[str, ...]

ROOT = Path(__file__).resolve().parent.parent
# The crates that may depend on each of these. The CLI only logs in, and hands the client to the doctor.
MAY_DEPEND = {
    "async-nats": {"jetstream", "doctor"},
    "jetjobs-jetstream": {"core", "doctor", "cli"},
}
# The gate is pure, so it may have only these.
OF_GATE = {"serde", "uuid"}
USE = re.compile(r"^ *(pub(?:\([\w: ]+\))? )?use ([^;]+);", re.MULTILINE)
INLINE_PATH = re.compile(r"\b(?:crate|super)(?:::\w+)+")
COMMENTS_AND_TESTS = re.compile(
    r"//[^\n]*|pub\(in [\w:]+\)|^#\[cfg\(test\)\]\nmod \w+ \{.*", re.DOTALL | re.MULTILINE
)


def paths(tree: str) -> Iterator[RustPath]:
    """Every path that a `use` tree names."""
    prefixes: list[RustPath] = [()]
    for path, mark in re.findall(r"([\w:* ]*)([{},]|$)", " ".join(tree.split())):
        parts = prefixes[-1] + tuple(part for part in path.split(" as ")[0].strip().split("::") if part)
        if mark == "{":
            prefixes.append(parts)
        elif path.strip():
            yield parts
        if mark == "}":
            prefixes.pop()


class Crate:
    """The modules of one crate, and what each takes from the others."""

    def __init__(self, source: Path) -> None:
        self.texts: dict[RustPath, str] = {}
        for file in source.rglob("*.rs"):
            parts = file.relative_to(source).with_suffix("").parts
            if parts != ("main",) and "tests" not in parts:
                module = parts[:-1] if parts[-1] in ("mod", "lib") else parts
                self.texts[module] = COMMENTS_AND_TESTS.sub("", file.read_text())

    def home(self, module: RustPath, path: RustPath) -> RustPath | None:
        """The module that defines what `path` names in `module`, unless that is in another crate."""
        if path[0] not in ("crate", "super", "self") and (*module, path[0]) not in self.texts:
            return None
        for part in path:
            if part in ("crate", "super"):
                module = module[:-1] if part == "super" else ()
            elif (*module, part) in self.texts:
                module = (*module, part)
            elif part != "self":
                named = (path for _, tree in USE.findall(self.texts[module]) for path in paths(tree))
                passed_on = next((path for path in named if path[-1] == part), None)
                return self.home(module, passed_on) if passed_on else module
        return module

    def uses(self, module: RustPath) -> Iterator[RustPath]:
        """The modules whose items the code of `module` names. Passing a name on is no use of it."""
        code = USE.sub("", self.texts[module])
        named = [tuple(path.split("::")) for path in INLINE_PATH.findall(code)]
        named += [(child,) for child in re.findall(r"(?<![:\w])(?!crate|super)(\w+)::", code)]
        for _, tree in USE.findall(self.texts[module]):
            named += [path for path in paths(tree) if re.search(rf"\b{re.escape(path[-1])}\b", code)]
        homes = (self.home(module, path) for path in named)
        # A module and its own parts are one: they may share what it defines. The crate's root may not.
        return (
            home for home in homes if home not in (None, module) and (not home or home != module[: len(home)])
        )

    def circle(self) -> list[str]:
        """A circle among the files and folders of one folder, if there is any."""
        graph: defaultdict[str, set[str]] = defaultdict(set)
        for module in self.texts:
            for used in self.uses(module):
                shared = next((n for n, (a, b) in enumerate(zip(module, used)) if a != b), None)
                depth = min(len(module), len(used)) + 1 if shared is None else shared + 1
                graph["::".join(("crate", *module[:depth]))].add("::".join(("crate", *used[:depth])))
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            return list(reversed(error.args[1]))
        return []


def faults() -> Iterator[str]:
    for manifest in sorted([*ROOT.glob("crates/*/Cargo.toml"), *ROOT.glob("services/*/Cargo.toml")]):
        folder = manifest.parent
        for dependency in tomllib.loads(manifest.read_text())["dependencies"]:
            is_impure = folder.name == "gate" and dependency not in OF_GATE
            if is_impure or folder.name not in MAY_DEPEND.get(dependency, {folder.name}):
                yield f"{folder.name} must not depend on {dependency}"
        if circle := Crate(folder / "src").circle():
            yield f"{folder.name} has a circle: {' uses '.join(circle)}"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
