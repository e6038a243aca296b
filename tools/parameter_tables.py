"""Print docs/parameters.md from the declarations. A test checks that the file matches."""

from gostop_ros.core.parameters import Parameter
from gostop_ros.settings import (
    DriverSettings,
    InputSettings,
    RecorderSettings,
    ReplaySettings,
    TrackerNodeSettings,
    TrackingSettings,
)

_INTRODUCTION = """\
# Parameters

Each is a ROS parameter, a launch argument (`tick_ms:=2`) and a flag (`--tick-ms 2`).
A launch argument wins over `params_file`, and either wins over the preset.
Those marked live change with `ros2 param set`; the rest are read-only.

`python tools/parameter_tables.py > docs/parameters.md` writes this page."""


def _table(title: str, declared: dict[str, Parameter]) -> str:
    rows = [f"## {title}", "", "| name | default | allowed | live | meaning |", "|---" * 5 + "|"]
    for name, parameter in declared.items():
        default = f"`{parameter.default}`".lower() if parameter.default != "" else ""
        cells = (f"`{name}`", default, parameter.allowed, "yes" * parameter.live, parameter.meaning)
        rows.append(f"| {' | '.join(cells)} |")
    return "\n".join(rows)


if __name__ == "__main__":
    engine = TrackingSettings.declared()
    node = {k: v for k, v in TrackerNodeSettings.declared().items() if k not in engine}
    reading = InputSettings.declared()
    replay = {k: v for k, v in ReplaySettings.declared().items() if k not in reading}
    print(
        _INTRODUCTION,
        _table("Tracker node, and `gostop track`", engine),
        _table("Tracker node only", node),
        _table("Driver node", DriverSettings.declared()),
        _table("Recorder node", RecorderSettings.declared()),
        _table("Any recording: a replay, `info`, `convert` and `track`", reading),
        _table("Replay only", replay),
        sep="\n\n",
    )
