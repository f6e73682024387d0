"""Every relative link in the Markdown files leads to a file, and every anchor to a heading."""

import re
from pathlib import Path
from urllib.parse import urlsplit

import pytest

ROOT = Path(__file__).parents[3]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])

FENCED_CODE = re.compile(r"^ *```.*?^ *```", re.MULTILINE | re.DOTALL)
INLINE_CODE = re.compile(r"`[^`]*`")
LINK = re.compile(r"\]\(([^)\s]+)\)")
HEADING = re.compile(r"^#+ (.*)", re.MULTILINE)


def prose_of(page):
    return FENCED_CODE.sub("", page.read_text(encoding="utf-8"))


def anchors_of(page):
    """As GitHub names them."""
    headings = HEADING.findall(prose_of(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def is_broken(link, page):
    url = urlsplit(link)
    if url.scheme:
        return False
    target = page.parent / url.path if url.path else page
    if not target.exists():
        return True
    return bool(url.fragment) and url.fragment not in anchors_of(target)


def broken_links(page):
    links = LINK.findall(INLINE_CODE.sub("", prose_of(page)))
    return [link for link in links if is_broken(link, page)]


@pytest.mark.skipif(not (ROOT / "docs").exists(), reason="the docs are not here")
def test_links_resolve():
    assert ROOT / "README.md" in PAGES
    assert [(page.name, link) for page in PAGES for link in broken_links(page)] == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    (tmp_path / "other.md").write_text("## C and C++\n```sh\n# comment\n```\n")
    page = tmp_path / "page.md"
    page.write_text(
        "# Top\n[a](#top) [`b`](other.md#c-and-c) [c](https://example.com/#x) `f[0](x)`\n"
        "[d](gone.md) [e](#gone) [f](other.md#comment)\n"
    )
    assert broken_links(page) == ["gone.md", "#gone", "other.md#comment"]
