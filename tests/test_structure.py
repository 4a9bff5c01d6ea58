import ast

from conftest import ROOT

LAYERS = [
    "version core",
    "plants",
    "policies",
    "learners",
    "engine",
    "planning results",
    "sweeps adapters",
    "papers solving",
    "demo cli __init__ __main__",
]
LEVEL = {part: level for level, parts in enumerate(LAYERS) for part in parts.split()}


def test_imports_run_one_way():
    wrong = []
    for path in (ROOT / "jaxctl").rglob("*.py"):
        own = LEVEL[path.relative_to(ROOT / "jaxctl").parts[0].removesuffix(".py")]
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxctl"):
                parts = [f"{node.module}.{alias.name}".split(".")[1] for alias in node.names]
                wrong += [(path.name, part) for part in parts if LEVEL[part] > own]
    assert wrong == []
