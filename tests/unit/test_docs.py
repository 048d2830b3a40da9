"""The manifests in the docs are valid, and their links lead somewhere."""

import re
from pathlib import Path

import pytest
import yaml

from xgbjob import manifest

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
HERE_DOCUMENT = re.compile(r"<<'?EOF'?\n(.*?)^EOF$", re.MULTILINE | re.DOTALL)


def jobs_in(text):
    """The jobs and schedules among some YAML documents, and those that their ConfigMaps hold."""
    for document in yaml.safe_load_all(text):
        kind = document.get("kind") if isinstance(document, dict) else None
        if kind in ("XGBoostJob", "XGBoostCronJob"):
            yield document
        elif kind == "ConfigMap":
            for name, content in document["data"].items():
                if name.endswith(".yaml"):
                    yield from jobs_in(content)


def documented_jobs():
    """Every whole manifest, whether it is a YAML block or a file that a shell block writes."""
    for page in PAGES:
        for language, code in CODE_BLOCK.findall(page.read_text(encoding="utf-8")):
            for text in [code] if language == "yaml" else HERE_DOCUMENT.findall(code):
                yield from (pytest.param(job, id=page.name) for job in jobs_in(text))


def prose(page):
    return CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """The anchors that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def links(page):
    """The page's relative links."""
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if "://" not in link]


@pytest.mark.parametrize("job", list(documented_jobs()))
def test_a_documented_manifest_is_valid(job):
    manifest.load(job)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_resolve(page):
    assert [link for link in links(page) if not resolves(link, page)] == []


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")} <= set(links(ROOT / "README.md"))
