"""The same as `jaxctl histograms`."""

from jaxctl.cli import main

if __name__ == "__main__":
    main("histograms")
