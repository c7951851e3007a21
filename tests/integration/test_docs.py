"""The documentation's links, anchors and Python examples."""

import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from support.streams import save_video

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
EXAMPLE_PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text("utf-8")
]
CODE_BLOCK_PATTERN = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def read_prose(page):
    return CODE_BLOCK_PATTERN.sub("", page.read_text("utf-8"))


def read_python_examples(page):
    blocks = CODE_BLOCK_PATTERN.findall(page.read_text("utf-8"))
    return "\n".join(code for language, code in blocks if language == "python")


def list_anchors(page):
    """Return the anchors that GitHub generates for a page's headings."""
    slug_counts = Counter()
    anchors = []
    for heading in re.findall(r"^#+ +(.+)", read_prose(page), re.MULTILINE):
        slug = re.sub(r"[^\w\- ]", "", heading.strip().lower()).replace(" ", "-")
        anchors.append(f"{slug}-{slug_counts[slug]}" if slug_counts[slug] else slug)
        slug_counts[slug] += 1
    return anchors


def find_broken_links(page):
    broken_links = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", read_prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(link)
    return broken_links


def test_find_broken_links_missing_file_or_anchor_is_reported(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A sensor's `--json`\n## Use\n## Use\n```sh\n# comment\n```\n"
        "[a](#a-sensors---json) [b](page.md#use-1) [c](#comment) [d](other.md) [e](page.md#use-2)"
    )
    assert find_broken_links(page) == ["#comment", "other.md", "page.md#use-2"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_relative_links_have_existing_files_and_anchors(page):
    assert find_broken_links(page) == []


@pytest.mark.parametrize("page", EXAMPLE_PAGES, ids=lambda page: page.name)
def test_page_python_examples_run_in_order(page, tmp_path, street):
    save_video(tmp_path / "road.mp4", street[:60])
    subprocess.run([sys.executable, "-c", read_python_examples(page)], cwd=tmp_path, check=True)
