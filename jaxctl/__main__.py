from jaxctl.cli import main

main()
