"""Checks that what users of the release have built and stored works with the working tree."""

import argparse
import shutil
import signal
import sys
import tempfile
import textwrap
import time
import traceback
from pathlib import Path

import promises  # noqa: F401 - Importing them fills PROMISES.
from harness.build import build_both, check_builds_differ
from harness.lab import Lab
from harness.promise import PROMISES, Broken, Promise


def is_kept(promise: Promise) -> bool:
    began = time.monotonic()
    folder = Path(tempfile.mkdtemp(prefix="jetjobs-released-"))
    try:
        with Lab(folder, promise.store) as lab:
            promise.check(lab)
            lab.check_alive()
    except Exception as error:
        report = f"Broken: {promise.claim}\n{explain(error)}\nThe logs are in {folder}"
        print(f"FAILED {promise.name}\n{textwrap.indent(report, ' ' * 7)}", flush=True)
        return False
    shutil.rmtree(folder)
    print(f"ok     {promise.name} ({time.monotonic() - began:.0f} s)", flush=True)
    return True


def explain(error: Exception) -> str:
    if isinstance(error, Broken):
        return "\n".join([*reversed(getattr(error, "__notes__", [])), str(error)])
    return "".join(traceback.format_exception(error)).rstrip()


def main() -> int:
    parser = argparse.ArgumentParser(prog="just test-released", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help="check only promises with this in their name"
    )
    parser.add_argument("--list", action="store_true", help="print the promises, and check none")
    parser.add_argument("--no-build", action="store_true", help="use the programs that are already built")
    options = parser.parse_args()
    chosen = [each for each in PROMISES if any(name in each.name for name in options.names or [""])]
    if not chosen:
        parser.error("no promise has such a name: see --list")
    if options.list:
        print("\n".join(f"{each.name}\n    {each.claim}" for each in chosen))
        return 0

    # So that the servers are stopped on SIGTERM too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if not options.no_build:
            build_both()
        check_builds_differ()
    except Broken as error:
        sys.exit(str(error))

    kept = [is_kept(each) for each in chosen]
    print(f"{kept.count(True)} passed, {kept.count(False)} failed")
    return 0 if all(kept) else 1


sys.exit(main())
