"""The manual's links lead somewhere."""

import re

import pytest

from tests.support.jobs import ROOT
from tests.support.pages import page

PAGES = [
    "../README.md",
    *sorted(str(p.relative_to(ROOT / "docs")) for p in ROOT.glob("docs/**/*.md")),
]


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    source = ROOT / "docs" / name
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page(name)):
        path = source.parent / target if target else source
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", path.read_text().lower())
            assert anchor in [re.sub(r"[^\w-]", "", t.replace(" ", "-")) for t in titles], anchor
