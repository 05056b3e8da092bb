"""The examples, and the code in the manual."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxsample as js
from tests.helpers import SIGMAS

ROOT = Path(__file__).parent.parent
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if "```python" in page.read_text("utf-8")
]


def test_the_demo_agrees_with_the_truth_and_saves_its_pictures(tmp_path):
    printed = subprocess.check_output([sys.executable, ROOT / "examples/demo.py", tmp_path], text=True)
    results = [tuple(map(float, found)) for found in re.findall(r"(\S+) ± (\S+) +truth (\S+)", printed)]
    assert len(results) == 13 and "truth 9.8659e-10" in printed
    assert all(abs(value - truth) < SIGMAS * error for value, error, truth in results)
    assert len(list(tmp_path.glob("*.png"))) == 6


@pytest.mark.parametrize(
    ("name", "count", "tolerance"),
    [
        ("mass_function", 1, 5e-3),
        ("spectrum", 2, 1e-2),
        ("truncated_regression", 3, 0.1),
        ("gibbs", 4, 0.03),
        ("particle_filter", 3, 0.01),
        ("variational", 8, 0.02),
        pytest.param("posterior", 3, 1e-5, marks=pytest.mark.slow),
        pytest.param("probit", 6, 0.1, marks=pytest.mark.slow),
    ],
)
def test_an_example_finds_its_truths(name, count, tolerance, capsys):
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        runpy.run_path(str(ROOT / f"examples/{name}.py"), run_name="__main__")
    found, truths = np.array(re.findall(r"(\S+), truth (\S+)", capsys.readouterr().out), float).T
    assert len(found) == count
    np.testing.assert_allclose(found, truths, rtol=tolerance)


def test_the_api_page_lists_every_public_name():
    listed = re.findall(r"`(\w+)", (ROOT / "docs/api.md").read_text("utf-8"))
    assert not set(js.__all__) - set(listed)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manuals_code_gives_what_its_comments_say(page):
    """A line such as `d.mean  # 6.157` is checked to the digits that it shows."""
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
    checked, count = re.subn(
        r"^(\S.*?)  # (-?[\d.]+(?:e-?\d+)?)\b.*$", r"shows(\1, '\2')", code, flags=re.MULTILINE
    )

    def shows(value, text):
        digits = len(text.split("e")[0].replace(".", "").lstrip("-0"))
        assert float(f"{float(value):.{digits}g}") == float(text)

    assert count
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        exec(checked, {"shows": shows})
