"""`python -m episodic_rl`."""

import sys

from episodic_rl.cli import main

if __name__ == "__main__":
    sys.exit(main())
