"""The same as `jaxctl partitions`."""

from jaxctl.cli import main

if __name__ == "__main__":
    main("partitions")
