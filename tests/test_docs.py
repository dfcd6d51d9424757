"""The examples in README.md and docs/ work as printed. tests/support/pages.py says how a page is run."""

import re

import pytest

from tests.support.pages import ROOT, has_examples, run_page

PAGES = sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/*.md")])


@pytest.mark.parametrize("page", [page for page in PAGES if has_examples(page.read_text())], ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    run_page(page.read_text(), tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"(?s)```.*?```|`[^`]*`", "", page.read_text())
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize(
    ("page", "complaint"),
    [
        ("```sh\nsleep 600 &\nfalse\necho after\n```", "line 1: it failed"),
        ("```python\nx = 1\n```\n```python\nprint(x)\n```\n```text output\n2\n```", "line 7: '2' is not in"),
        ("```python\nimport sys\nsys.audit('socket.connect', None, ('127.0.0.1', 6379))\n```", "default port 6379"),
        ("```sh\necho redis-cli PING\n```", "redis-cli would use its default port"),
    ],
    ids=["failing command", "wrong output", "default port in Python", "default port in the shell"],
)
def test_a_wrong_example_fails_its_page(page, complaint, tmp_path):
    with pytest.raises(AssertionError, match=complaint):
        run_page(page, tmp_path)
