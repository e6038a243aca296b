"""Fetch the authors' checkpoints from where they publish them."""

import shutil
import urllib.request
import zipfile
from pathlib import Path

import rich.progress

from gostop_ros.core.errors import GostopError

BLINKTRACK_REPOSITORY, BLINKTRACK_FILE = "ColieShen/BlinkTrack", "e.ckpt"
DEEP_EV_URL = "https://download.ifi.uzh.ch/rpg/CVPR23_deep_ev_tracker/pretrained_weights.zip"
DEEP_EV_FILE = "weights_mf.ckpt"  # trained on synthetic data alone; the others are tuned to one set
ORIGINS = {
    "blinktrack": f"{BLINKTRACK_FILE} at https://huggingface.co/{BLINKTRACK_REPOSITORY}",
    "deep-ev": f"{DEEP_EV_FILE} in {DEEP_EV_URL}",
}
_LARGEST_BYTES = 1 << 32


def _from_hub(folder: Path, mirror: str) -> Path:
    import huggingface_hub

    return Path(
        huggingface_hub.hf_hub_download(
            BLINKTRACK_REPOSITORY,
            BLINKTRACK_FILE,
            local_dir=folder,
            endpoint=mirror or None,
            token=False,
        )
    )


def _from_zip(folder: Path, url: str) -> Path:
    with (
        urllib.request.urlopen(url, timeout=60) as response,
        (folder / "all.zip").open("wb") as file,
    ):
        size = int(response.headers.get("Content-Length", _LARGEST_BYTES))
        with rich.progress.wrap_file(response, size, description="Downloading") as stream:
            shutil.copyfileobj(stream, file)
    with zipfile.ZipFile(folder / "all.zip") as archive:
        for member in archive.infolist():
            if Path(member.filename).name == DEEP_EV_FILE and member.file_size < _LARGEST_BYTES:
                return Path(archive.extract(member, folder))
        raise GostopError(f"it has no {DEEP_EV_FILE}, only {', '.join(archive.namelist()[:10])}")


def download(kind: str, folder: Path, mirror: str = "") -> Path:
    """Fetch a tracker's checkpoint into a folder. `mirror` is another hub, or another zip's URL."""
    if kind not in ORIGINS:
        raise GostopError(f"only {' and '.join(ORIGINS)} are downloaded, not {kind!r}")
    try:
        return (
            _from_hub(folder, mirror)
            if kind == "blinktrack"
            else _from_zip(folder, mirror or DEEP_EV_URL)
        )
    except Exception as error:  # the hub's errors come from whichever HTTP library it uses
        cause = str(error).strip().partition("\n")[0]
        raise GostopError(
            f"could not download {kind} ({cause}). Fetch {ORIGINS[kind]} yourself,"
            " and run `gostop weights import FILE`"
        ) from error
