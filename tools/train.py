"""`fastrcnn train` as a script, which is what torchrun launches."""

import sys

from fastrcnn.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
