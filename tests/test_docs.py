"""Each page's first example runs without a GPU, and every link between the pages resolves."""

import re
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import unquote

import pytest

from tests.support import NO_GPU, ROOT, environment, python

PAGES = ["README.md", "CHANGELOG.md", "results/README.md", *sorted(f"docs/{p.name}" for p in ROOT.glob("docs/*.md"))]
NOT_RUN = {
    "README.md": "it installs the package and runs these tests, which .ci/run does",
    "docs/development.md": "it runs these tests",
    "docs/findings.md": "tests/test_findings.py runs the script that writes it",
    "CHANGELOG.md": "it has no example",
}
EXIT_STATUS = {"docs/nightly.md": 3}
"""A GPU's first check is inconclusive."""
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def run_shell(code, status):
    """Run an example in bash, with this interpreter as `python` and `powerbench`, and return its output."""
    if not shutil.which("bash"):
        pytest.skip("no bash on the PATH")
    commands = f'python() {{ {shlex.quote(sys.executable)} "$@"; }}\npowerbench() {{ python -m powerbench "$@"; }}\n'
    done = subprocess.run(
        ["bash", "-e", "-c", commands + code], env=environment(**NO_GPU), capture_output=True, encoding="utf-8"
    )
    assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stderr
    return done.stdout


@pytest.mark.parametrize("page", [page for page in PAGES if page not in NOT_RUN])
def test_a_page_opens_with_an_example_that_runs(page):
    blocks = FENCED.findall(read(page).partition("\n## ")[0])
    assert blocks, "there is no example before the first section"
    language, code = blocks[0]
    assert language in ("sh", "python")
    if "import torch" in code and not find_spec("torch"):
        pytest.skip("the example needs PyTorch")
    if "import lightning" in code and not find_spec("lightning"):
        pytest.skip("the example needs Lightning")
    for path in set(re.findall(r"\b(?:results|examples)/[\w.-]+", code)):
        Path(path).parent.mkdir(exist_ok=True)
        (shutil.copytree if (ROOT / path).is_dir() else shutil.copy)(ROOT / path, path)

    output = run_shell(code, EXIT_STATUS.get(page, 0)) if language == "sh" else python(code, **NO_GPU)

    assert output.strip()
    if re.search(r'--device sim|device="sim"', code):
        assert "no-sensor" not in output
    if len(blocks) > 1 and blocks[1][0] == "text":
        assert " ".join(blocks[1][1].split()) in " ".join(output.split())


def anchors(markdown):
    """Return the anchors that GitHub gives to a page's headings."""
    found = set()
    for heading in re.findall(r"^#+ (.+)", FENCED.sub("", markdown), re.MULTILINE):
        anchor = slug = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
        repeats = 0
        while anchor in found:
            repeats += 1
            anchor = f"{slug}-{repeats}"
        found.add(anchor)
    return found


def broken_links(page):
    """Return the relative links in a Markdown file whose file or anchor does not exist."""
    broken = []
    for link in re.findall(r"\]\(([^)\s]+)", FENCED.sub("", read(page))):
        if re.match(r"[a-z]+:", link):
            continue
        file, _, anchor = unquote(link).partition("#")
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(read(target))):
            broken.append(link)
    return broken


@pytest.mark.parametrize("page", PAGES)
def test_every_relative_link_resolves(page):
    assert broken_links(ROOT / page) == []


def test_a_missing_file_or_anchor_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# It's `here`\n## Twice\n## Twice\n```sh\n# comment\n```\n"
        "[a](#its-here) [b](page.md#twice-1) [c](https://example.org) [d](#comment) ![e](gone.png) [f](page.md#gone)\n"
    )
    assert broken_links(page) == ["#comment", "gone.png", "page.md#gone"]


def test_the_readme_lists_every_page():
    table = read("README.md").partition("\n## Documentation")[2]
    assert [page for page in PAGES if page != "README.md" and f"]({page})" not in table] == []
