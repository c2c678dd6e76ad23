import re
from pathlib import Path

import pytest

import gpu_encodings as ge
from gpu_encodings.backends import devices

ROOT = Path(__file__).parent.parent


def examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


@pytest.fixture
def run_examples(tmp_path, monkeypatch):
    def run(page, device):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(devices, "_default", lambda: devices.resolve(device))
        assert examples(page)
        exec(compile("\n".join(examples(page)), f"the examples of {page}", "exec"), {})

    return run


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/guide.md",
        "docs/engines.md",
        "docs/joins.md",
        "docs/architecture.md",
        "docs/scale.md",
        "docs/scans.md",
        "docs/tuning.md",
        "docs/functions.md",
    ],
)
@pytest.mark.host_subset("page", one_in=2)
def test_the_examples_run(page, device, run_examples):
    if "engines" in page:
        for engine in ("duckdb", "polars", "datafusion"):
            pytest.importorskip(engine)
    if "functions" in page:
        pytest.importorskip("numba_cuda")
    run_examples(page, device)


@pytest.mark.parametrize(
    "name", ["encodings", "exchange", "expressions", "files", "format", "windows"]
)
def test_the_other_examples_run_on_the_cpu(name, run_examples):
    run_examples(f"docs/{name}.md", "cpu")


def test_the_reference_has_every_public_name():
    named = re.findall(r"\bge\.(\w+)", (ROOT / "docs/reference.md").read_text("utf-8"))
    assert set(named) == set(ge.__all__)


def test_every_link_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
        return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}

    broken = []
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")):
        text = re.sub(r"(?s)```.*?```|`.*?`", "", page.read_text("utf-8"))
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
