"""Trains or evaluates an experiment, as `revnet train` does. See --help."""

import sys

from official_revnet.cli import train

if __name__ == "__main__":
    train.main(sys.argv[1:])
