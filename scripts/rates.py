"""The same as `jaxctl rates`."""

from jaxctl.cli import main

if __name__ == "__main__":
    main("rates")
