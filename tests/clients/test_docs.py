"""Nothing in the Markdown or the code points to a page, a heading or a file that is not there."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted({*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), ROOT / "bench/README.md", ROOT / "tuning/README.md"})
CODE = ("src/**/*.rs", "tuning/**/*", "scripts/*", "bench/**/*.py", "tests/*/*.py", "Dockerfile")


def prose(page: Path) -> str:
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.M | re.S)


def anchors(page: Path) -> set[str]:
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page: Path) -> list[tuple[Path, str]]:
    """The file and the anchor of each relative one."""
    found = (link.partition("#") for link in re.findall(r"\]\(([^):]*)\)", prose(page)))
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in found]


def test_every_link_and_anchor_resolves() -> None:
    assert not [
        f"{page.relative_to(ROOT)}: {target.name}#{anchor}"
        for page in PAGES
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]


def test_the_readme_leads_to_every_page() -> None:
    assert not set(ROOT.glob("docs/**/*.md")) - {target for target, _ in links(ROOT / "README.md")}


def test_every_file_that_a_page_names_exists() -> None:
    path = re.compile(r"`((?:src|tests|scripts|bench|tuning|docs)/[\w./-]*)`")
    named = {(page.name, name) for page in PAGES for name in path.findall(prose(page))}
    assert named and not [(page, name) for page, name in named if not (ROOT / name).exists()]


def test_every_page_that_the_code_names_exists() -> None:
    files = [file for pattern in CODE for file in ROOT.glob(pattern) if file.is_file()]
    named = {(file, name) for file in files for name in re.findall(r"\bdocs/[\w/-]+\.md", file.read_text())}
    assert named and not [f"{file.relative_to(ROOT)}: {name}" for file, name in named if not (ROOT / name).exists()]
