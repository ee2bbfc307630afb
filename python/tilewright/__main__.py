"""Hands over to the `tilewright` command, a native program that is installed with the package."""

import os
import sys
from pathlib import Path


def main() -> None:
    os.execv(Path(__file__).with_name("tilewright"), ["tilewright", *sys.argv[1:]])


if __name__ == "__main__":
    main()
