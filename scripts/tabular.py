"""The same as `jaxctl tabular`."""

from jaxctl.cli import main

if __name__ == "__main__":
    main("tabular")
