import sys

from guess_solo.cli import main

if __name__ == "__main__":
    sys.exit(main())
