"""The same as `benchmark.py pix2pix`."""

import sys

from benchmark import main

if __name__ == "__main__":
    main(["pix2pix", *sys.argv[1:]])
