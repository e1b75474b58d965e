"""The same as `guess-solo pretrain`."""

import sys

from guess_solo.cli import main

if __name__ == "__main__":
    sys.exit(main(["pretrain", *sys.argv[1:]]))
