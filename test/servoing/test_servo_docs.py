import dataclasses

import yaml
from support.commands import PROJECT

from gostop_ros.servoing.settings import ServoSettings
from gostop_ros.simulation.arm_settings import SimArmSettings


def test_the_page_lists_every_parameter_as_it_is_declared():
    page = (PROJECT / "docs/servo.md").read_text()
    for settings in (ServoSettings, SimArmSettings):
        rows = ["|---" * 5 + "|"]
        for name, declared in settings.declared().items():
            default = f"`{declared.default}`".lower() if declared.default != "" else ""
            cells = (
                f"`{name}`",
                default,
                declared.allowed,
                "yes" if declared.live else "",
                declared.meaning,
            )
            rows.append(f"| {' | '.join(cells)} |")
        assert "\n".join(rows) + "\n\n" in page


def test_the_first_runs_limits_are_all_below_the_defaults():
    sections = yaml.safe_load((PROJECT / "config/servo_first_run.yaml").read_text())
    given = sections["/**/servo"]["ros__parameters"]
    slow = dataclasses.asdict(ServoSettings(**given))
    assert all(slow[name] < getattr(ServoSettings, name) for name in given)
