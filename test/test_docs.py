import re
import runpy

import yaml
from support.commands import PROJECT

from gostop_ros.settings import DriverSettings, TrackerNodeSettings


def test_the_parameter_tables_are_current(capsys):
    runpy.run_path(str(PROJECT / "tools/parameter_tables.py"), run_name="__main__")
    assert (PROJECT / "docs/parameters.md").read_text() == capsys.readouterr().out


def test_the_default_params_file_holds_the_defaults():
    sections = yaml.safe_load((PROJECT / "config/gostop.yaml").read_text())
    for node, settings in (("davis", DriverSettings), ("tracker", TrackerNodeSettings)):
        assert settings(**sections[f"/**/{node}"]["ros__parameters"]) == settings()


def test_the_readme_shows_the_example_as_it_is():
    code = (PROJECT / "examples/print_tracks.py").read_text().partition('"""\n\n')[2]
    assert f"```python\n{code}```" in (PROJECT / "README.md").read_text()


def anchors(page):
    """Return the anchors that GitHub makes from a page's headings."""
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_to_files_and_headings():
    for page in (PROJECT / "README.md", *PROJECT.glob("docs/*.md")):
        for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text()):
            file, _, anchor = link.partition("#")
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name}: {link}"
            assert not anchor or anchor in anchors(target), f"{page.name}: {link}"
