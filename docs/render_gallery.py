"""Runs the code of gallery.md, which writes its figures to docs/images."""

import re
from contextlib import chdir
from pathlib import Path

if __name__ == "__main__":
    page = Path(__file__).resolve().with_name("gallery.md")
    blocks = re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)
    with chdir(page.with_name("images")):
        exec("\n".join(blocks), {})
