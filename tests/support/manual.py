"""The Python examples of the manual."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def extract_examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def run_examples(name, sources):
    """Run `sources` in order, in one namespace."""
    namespace = {"__name__": "__main__"}
    for source in sources:
        exec(compile(source, name, "exec"), namespace)
