"""`gostop weights`."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(
    help="List, download, import and verify the learned trackers' weights.", rich_markup_mode=None
)


@app.callback(invoke_without_command=True)
def list_by_default(context: typer.Context) -> None:
    """With no verb, list."""
    if not context.invoked_subcommand:
        list_weights()


@app.command("list")
def list_weights() -> None:
    """Say which weights are installed, and where the others come from."""
    from gostop_ros.networks.downloads import ORIGINS
    from gostop_ros.networks.weights import KINDS, installed_path

    for kind in KINDS:
        path = installed_path(kind)
        missing = f"not installed: `gostop weights download {kind}` fetches {ORIGINS.get(kind)}"
        print(f"{kind:20}{path if path.exists() else missing}")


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
    """Fetch a tracker's official weights, and import them."""
    from gostop_ros.core.paths import cache_path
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
    file: Annotated[Path | None, typer.Argument(help="By default, all that are installed.")] = None,
) -> None:
    """Check that weights are whole."""
    from gostop_ros.networks import weights

    for path in [file] if file else filter(Path.exists, map(weights.installed_path, weights.KINDS)):
        print(f"{path}: whole {weights.verify(path)} weights")
