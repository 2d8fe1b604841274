"""The example in the manual works as written."""

import re
import runpy
from pathlib import Path

PAGE = Path(__file__).parents[3] / "docs" / "guides" / "gt4py.md"


def test_the_example(backend, tmp_path):
    (example,) = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    script = tmp_path / "example.py"  # GT4Py reads a definition from its file
    script.write_text(example.replace("halocline:cpu", backend))
    runpy.run_path(str(script), run_name="example")
