"""The docs that describe the code are held against it."""

import ast
import re
from collections import Counter

from wheelfix._model.codes import Code

from support.lab import PROJECT

SOURCE = PROJECT / "src/wheelfix"
PAGES = [
    *(PROJECT / f"{name}.md" for name in ("README", "CONTRIBUTING", "CHANGELOG")),
    *sorted((PROJECT / "docs").rglob("*.md")),
]


def nodes():
    for path in SOURCE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            yield path, node


def test_every_finding_code_is_reported_somewhere():
    attributes = (node for _, node in nodes() if isinstance(node, ast.Attribute))
    used = {node.attr for node in attributes if getattr(node.value, "id", None) == "Code"}
    # Users' settings may still name a code that is no longer reported.
    assert {code for code in Code if code.name not in used} == {code for code in Code if not code.severities}


def test_imports_follow_the_architecture_table():
    section = (PROJECT / "docs/architecture.md").read_text().partition("## Folders")[2].partition("##")[0]
    rows = [re.findall(r"`(\w+)`", line.split("|")[1]) for line in section.splitlines() if line.startswith("| `")]
    rank = {name: row for row, names in enumerate(rows) for name in names}
    upward = set()
    for path, node in nodes():
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "wheelfix":
            importer = path.relative_to(SOURCE).parts[0].removesuffix(".py")
            imported = node.module.split(".")[1:2] or [alias.name for alias in node.names]
            upward |= {(importer, name) for name in imported if rank[name] < rank[importer]}
    assert upward == set()
    assert {path.stem for path in SOURCE.iterdir()} - {"__pycache__", "py"} == rank.keys()


def test_no_stage_imports_a_later_one():
    pipeline = ["resolve", "rewrite", "inspect", "judge", "plan", "write"]
    assert {path.name for path in (SOURCE / "_stages").iterdir() if path.name[0] != "_"} == set(pipeline)
    forward = {
        (str(path.relative_to(SOURCE)), node.module)
        for path, node in nodes()
        if path.parent.name in pipeline and isinstance(node, ast.ImportFrom) and "._stages." in node.module
        if pipeline.index(node.module.split(".")[2]) > pipeline.index(path.parent.name)
    }
    assert forward == set()


def test_the_pure_stages_import_nothing_that_reads_the_disk():
    impure = ("os", "mmap", "subprocess", "wheelfix._runtime", "wheelfix._loader.host", "wheelfix._wheel.wheel")
    found = set()
    for path, node in nodes():
        if path.parent.name in ("judge", "plan") and isinstance(node, ast.Import | ast.ImportFrom):
            modules = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
            found |= {(path.name, module) for module in modules if module.startswith(impure)}
    assert found == set()


def test_no_two_classes_share_a_name():
    names = Counter(node.name.lstrip("_") for _, node in nodes() if isinstance(node, ast.ClassDef))
    assert [name for name, number in names.items() if number > 1] == []


def test_links_between_pages_lead_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, path, anchor))
    assert broken == []
    assert [page.name for page in PAGES[1:] if str(page.relative_to(PROJECT)) not in PAGES[0].read_text()] == []
