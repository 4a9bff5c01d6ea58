"""The same as `jaxctl export`."""

from jaxctl.cli import main

if __name__ == "__main__":
    main("export")
