#!/usr/bin/python3
"""Runs the vendor-neutral tests of rdma-core's pyverbs suite, and prints how many passed.

Usage: pyverbs_suite.py SUITE_DIRECTORY DEVICE ADDRESS

It fails unless those in pyverbs_skips.txt skip themselves and all the others pass.
"""

import gzip
import importlib
import sys
import tempfile
import unittest
from pathlib import Path

LEFT_OUT = ("test_mlx5", "test_efa")


def unpack(suite: Path, package: Path) -> list[str]:
    """Copies the suite, which Debian partly compresses, and returns its test modules."""
    package.mkdir()
    for file in suite.glob("*.py*"):
        if file.name.startswith(LEFT_OUT):
            continue
        content = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        (package / file.name.removesuffix(".gz")).write_bytes(content)
    return sorted(f"{package.name}.{file.stem}" for file in package.glob("test_*.py"))


def listed_skips() -> set[str]:
    lines = Path(__file__).with_name("pyverbs_skips.txt").read_text().splitlines()
    return {line.strip() for line in lines if line.startswith(" ")}


def main(suite: str, device: str, address: str) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        package = Path(scratch, "tests")
        modules = unpack(Path(suite), package)
        sys.path[:0] = [scratch, str(package)]
        sys.argv[1:] = ["--dev", device]
        importlib.import_module("args_parser").parser.parse_args()
        # The suite looks for the device's address in /sys, where no kernel has put it.
        importlib.import_module("tests.base").RDMATestCase._get_ip_mac = (
            lambda case, *device_port_gid: case.args.append([*device_port_gid, address, None])
        )
        tests = unittest.defaultTestLoader.loadTestsFromNames(modules)
        result = unittest.TextTestRunner(buffer=True).run(tests)

    skipped = {test.id().removeprefix("tests."): reason for test, reason in result.skipped}
    listed = listed_skips()
    for name in sorted(skipped.keys() - listed):
        print(f"skipped, but not listed: {name}: {skipped[name]}", file=sys.stderr)
    for name in sorted(listed - skipped.keys()):
        print(f"listed, but not skipped: {name}", file=sys.stderr)
    print(result.testsRun - len(result.skipped) - len(result.failures) - len(result.errors))
    return 0 if result.wasSuccessful() and skipped.keys() == listed else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
