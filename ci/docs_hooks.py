"""MkDocs hooks that let the same Markdown serve as plain files and as the manual's site.

The pages link to files outside docs/: the README, the changelog, the licence and source files.
Each such file becomes a page of the site, and each link is pointed at that page.
"""

import os
import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
OUTSIDE_PAGES = {ROOT / "README.md": "index.md", ROOT / "CHANGELOG.md": "changelog.md"}
RELATIVE_LINK = re.compile(r"(?<=\]\()(?!https?:)[^)#\s]+(?=[)#])")


def place_in_site(path: Path) -> str:
    """Return the path, relative to docs/, of the page that shows a file of the repository."""
    if path in OUTSIDE_PAGES:
        return OUTSIDE_PAGES[path]
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    return f"source/{path.relative_to(ROOT).as_posix()}.md"


def linked_sources() -> set[Path]:
    """Return the files outside docs/ that some page links to, other than pages."""
    linked = set()
    for page in [*OUTSIDE_PAGES, *DOCS.rglob("*.md")]:
        for link in RELATIVE_LINK.findall(page.read_text(encoding="utf-8")):
            linked.add((page.parent / link).resolve())
    outside = {path for path in linked if path.is_file() and not path.is_relative_to(DOCS)}
    return outside - set(OUTSIDE_PAGES)


def listing(path: Path) -> str:
    """Return a page of Markdown that shows a source file, and stays out of the search."""
    language = "python" if path.suffix == ".py" else "text"
    return (
        f"---\nsearch:\n  exclude: true\n---\n# `{path.relative_to(ROOT).as_posix()}`\n\n"
        f"`````{language}\n{path.read_text(encoding='utf-8')}`````\n"
    )


def on_files(files, config):
    """Add the pages that are made from files outside docs/."""
    for path, name in OUTSIDE_PAGES.items():
        files.append(File.generated(config, name, content=path.read_text(encoding="utf-8")))
    unlisted = InclusionLevel.NOT_IN_NAV
    for path in sorted(linked_sources()):
        name = place_in_site(path)
        files.append(File.generated(config, name, content=listing(path), inclusion=unlisted))
    return files


def on_page_markdown(markdown, page, config, files):
    """Point a page's relative links at their targets' places in the site."""
    name = page.file.src_uri
    if name.startswith("source/"):
        return markdown
    folder_in_site = (DOCS / name).parent
    folder = ROOT if name in OUTSIDE_PAGES.values() else folder_in_site

    def relink(link: re.Match) -> str:
        target = DOCS / place_in_site((folder / link[0]).resolve())
        return Path(os.path.relpath(target, folder_in_site)).as_posix()

    return RELATIVE_LINK.sub(relink, markdown)
