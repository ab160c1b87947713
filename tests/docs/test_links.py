"""Every link in a Markdown file, and every mention of a page of the manual, leads somewhere."""

import re
import subprocess
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

from harness import ROOT

MARKDOWN = MarkdownIt("commonmark").enable("table")
# A word before it makes it part of a URL or of another folder's path.
MENTION = re.compile(r"(?<![\w-])(?<!\w/)docs/[\w./#-]*[\w/]")


def project_files():
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(command, cwd=ROOT, text=True).split("\0")
    return [ROOT / name for name in names if (ROOT / name).is_file()]


def links(page):
    for block in MARKDOWN.parse(page.read_text()):
        for token in block.children or ():
            if link := token.attrGet("href") or token.attrGet("src"):
                yield link


def anchors(page):
    """As GitHub makes them, with a number after each repeat of a heading."""
    found = set()
    tokens = MARKDOWN.parse(page.read_text())
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            title = "".join(part.content for part in tokens[index + 1].children)
            anchor = first = re.sub(r"[^\w -]", "", title).lower().replace(" ", "-")
            repeats = 0
            while anchor in found:
                repeats += 1
                anchor = f"{first}-{repeats}"
            found.add(anchor)
    return found


def leads_somewhere(link, page):
    url = urlsplit(link)
    if url.scheme or url.netloc:
        return True
    target = page.parent / unquote(url.path) if url.path else page
    if not target.exists():
        return False
    return not url.fragment or (target.suffix == ".md" and unquote(url.fragment) in anchors(target))


def broken_links(page):
    return [link for link in links(page) if not leads_somewhere(link, page)]


def mentions(file):
    return MENTION.findall(file.read_text(errors="replace"))


def unlisted(index):
    listed = {(index.parent / urlsplit(link).path).resolve() for link in links(index)}
    return [page for page in index.parent.rglob("*.md") if page != index and page.resolve() not in listed]


def test_every_link_leads_somewhere():
    pages = [file for file in project_files() if file.suffix == ".md"]
    assert {ROOT / "README.md", ROOT / "docs/reference/cli.md"} <= set(pages)
    assert [(page, link) for page in pages for link in broken_links(page)] == []


def test_every_page_that_a_file_names_exists():
    named = [(file, path) for file in project_files() for path in mentions(file)]
    assert {".rs", ".py", ".cfg", ".md"} <= {file.suffix for file, _ in named}
    assert [(file, path) for file, path in named if not leads_somewhere(path, ROOT / "README.md")] == []


def test_the_index_lists_every_page():
    assert unlisted(ROOT / "docs/README.md") == []


def test_the_checks_find_what_is_wrong(tmp_path):
    index, page, orphan = tmp_path / "README.md", tmp_path / "a/page.md", tmp_path / "a/orphan.md"
    page.parent.mkdir()
    orphan.touch()
    page.write_text("# The `--json` flag\n## Twice\n## Twice\n```sh\n# comment\n```\n[Up](../README.md)")
    good = ["a", "a/page.md#the---json-flag", "a/page.md#twice-1", "#top", "https://example.com/gone.md"]
    bad = ["page.md", "a/page.md#comment", "a/page.md#twice-2", "#twice"]
    rows = "".join(f"| [text]({link}) |\n" for link in good + bad)
    index.write_text(f"# Top\n\n| Link |\n|---|\n{rows}\n![](gone.png) `[code](no.md)` [b]\n\n[b]: gone.md")
    assert broken_links(index) == [*bad, "gone.png", "gone.md"]
    assert broken_links(page) == []
    assert unlisted(index) == [orphan]

    # Joined here, so that this file names no missing page.
    gone = "docs" + "/gone.md"
    orphan.write_text(f'See {gone}. read("/../../{gone}") https://example.com/{gone} /docs.json')
    assert mentions(orphan) == [gone, gone]
    assert not leads_somewhere(gone, ROOT / "README.md")
