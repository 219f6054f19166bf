import signal

import pytest

from insitu_tune.cli.main import app


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Run `insitu-tune` in this process and in `tmp_path`, and return what it printed."""

    def command(*words):
        assert not app(list(map(str, words)), standalone_mode=False)
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    handlers = {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    yield command
    for number, handler in handlers.items():  # --command sets its own
        signal.signal(number, handler)
