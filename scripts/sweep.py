"""The same as `jaxctl sweep`."""

from jaxctl.cli import main

if __name__ == "__main__":
    main("sweep")
