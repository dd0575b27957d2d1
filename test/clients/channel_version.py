#!/usr/bin/env python3
"""Fails if what the shim and the daemon exchange has changed, and the channel's version has not."""

import hashlib
import pathlib
import re
import sys

ROOT = pathlib.Path(__file__).resolve().parents[2]
HEADERS = ["drivers/channel/protocol.h", "drivers/channel/cm_protocol.h", "drivers/channel/rings.h",
           "drivers/channel/staging.h", "include/braid/verbs.h"]

# The digest of those headers in each version. Add rows, and never change one.
DIGESTS = {
    4: "65268f7527b6bb18",
    5: "faa650d1a0bbd507",
    6: "3cd0af3a21c08f47",
}


def main():
    text = "".join((ROOT / name).read_text() for name in HEADERS)
    code = re.sub(r"//[^\n]*|/\*.*?\*/|#include[^\n]*|\s", "", text, flags=re.DOTALL)
    version = int(re.search(r"kVersion=(\d+);", code).group(1))
    digest = hashlib.sha256(code.encode()).hexdigest()[:16]
    if version not in DIGESTS:
        sys.exit(f'Add the new version to DIGESTS in {__file__}: {version}: "{digest}"')
    if digest != DIGESTS[version]:
        sys.exit(f"The channel is not what version {version} was. Raise kVersion in {HEADERS[0]}.")


if __name__ == "__main__":
    main()
