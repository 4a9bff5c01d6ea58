"""The same as `jaxctl elman`."""

from jaxctl.cli import main

if __name__ == "__main__":
    main("elman")
