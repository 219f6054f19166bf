"""The `insitu-tune` command, which `python -m insitu_tune` runs too."""

from typing import NoReturn

from insitu_tune.cli import signals


def main() -> NoReturn:
    signals.end_at_once()  # first, since the imports can take seconds on a shared file system
    from insitu_tune.cli import main as commands

    commands.main()


if __name__ == "__main__":
    main()
