"""`gostop weights`: manage the weights of the learned trackers."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from gostop_ros.cli.common import print_table
from gostop_ros.core.paths import cache_path

app = typer.Typer(
    help="List, download, import and verify the learned trackers' weights.", rich_markup_mode=None
)


@app.callback(invoke_without_command=True)
def list_by_default(context: typer.Context) -> None:
    """List the weights if no subcommand is given."""
    if not context.invoked_subcommand:
        list_weights()


@app.command("list")
def list_weights() -> None:
    """Show which weights are installed, and where the others come from."""
    from gostop_ros.networks.downloads import ORIGINS
    from gostop_ros.networks.weights import KINDS, installed_path

    rows = []
    for kind in KINDS:
        path = installed_path(kind)
        if path.exists():
            status = str(path)
        else:
            status = f"not installed: `gostop weights download {kind}` fetches {ORIGINS.get(kind)}"
        rows.append([kind, status])
    print_table(rows)


@app.command()
def download(
    name: Annotated[str, typer.Argument(help="blinktrack or deep-ev.")],
    mirror: Annotated[
        str,
        typer.Option(
            help="Another Hugging Face hub for blinktrack, or another URL of deep-ev's zip."
        ),
    ] = "",
) -> None:
    """Download a tracker's official weights, and import them."""
    from gostop_ros.networks import downloads, weights

    kind = name.removesuffix("-kf")
    with tempfile.TemporaryDirectory(dir=cache_path("")) as folder:
        checkpoint = downloads.download(kind, Path(folder), mirror)
        print(f"installed {weights.install(checkpoint, kind)}")


@app.command("import")
def import_file(
    file: Annotated[Path, typer.Argument(help="A checkpoint of BlinkTrack or Deep-EV-Tracker.")],
) -> None:
    """Convert a checkpoint to safetensors, and make it its tracker's default."""
    from gostop_ros.networks.weights import install

    print(f"installed {install(file, None)}")


@app.command()
def verify(
    file: Annotated[
        Path | None, typer.Argument(help="The file to check. By default, all installed weights.")
    ] = None,
) -> None:
    """Check that weights are complete and undamaged."""
    from gostop_ros.networks import weights

    if file:
        paths = [file]
    else:
        default_paths = [weights.installed_path(kind) for kind in weights.KINDS]
        paths = [path for path in default_paths if path.exists()]
    for path in paths:
        kind = weights.verify(path)
        print(f"{path}: valid {kind} weights")
