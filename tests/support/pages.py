"""The manual's own text, so that its examples are run as they are printed."""

import re

from tests.support.jobs import ROOT


def page(name):
    return (ROOT / "docs" / name).read_text()


def code_blocks(name, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page(name), re.MULTILINE | re.DOTALL)
