"""`python -m insitu_tune` is the `insitu-tune` command."""

from insitu_tune.cli.main import main

main()
