import re
import subprocess
import sys

import yaml
from support.commands import PROJECT

from gostop_ros.settings import DriverSettings, TrackerNodeSettings


def test_the_parameter_tables_are_current():
    tables = subprocess.check_output(
        [sys.executable, PROJECT / "tools/parameter_tables.py"], text=True, timeout=60
    )
    assert (PROJECT / "docs/parameters.md").read_text() == tables


def test_the_default_params_file_holds_the_defaults():
    sections = yaml.safe_load((PROJECT / "config/gostop.yaml").read_text())
    for node, settings in (("davis", DriverSettings), ("tracker", TrackerNodeSettings)):
        assert settings(**sections[f"/**/{node}"]["ros__parameters"]) == settings()


def test_the_readme_shows_the_example_as_it_is():
    code = (PROJECT / "examples/print_tracks.py").read_text().partition('"""\n\n')[2]
    assert f"```python\n{code}```" in (PROJECT / "README.md").read_text()


def test_links_lead_to_files():
    for page in (PROJECT / "README.md", *PROJECT.glob("docs/*.md")):
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
