"""The same as `jaxctl animate`."""

from jaxctl.cli import main

if __name__ == "__main__":
    main("animate")
