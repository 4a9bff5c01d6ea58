"""The same as `jaxctl throughput`."""

from jaxctl.cli import main

if __name__ == "__main__":
    main("throughput")
