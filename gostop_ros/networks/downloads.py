"""Download the authors' checkpoints from where they publish them."""

import shutil
import urllib.request
import zipfile
from pathlib import Path

import rich.progress

from gostop_ros.core.errors import GostopError

_BLINKTRACK_REPOSITORY = "ColieShen/BlinkTrack"
_BLINKTRACK_FILE = "e.ckpt"
_DEEP_EV_URL = "https://download.ifi.uzh.ch/rpg/CVPR23_deep_ev_tracker/pretrained_weights.zip"
# This one was trained on synthetic data alone. The zip's others are each tuned to one data set.
_DEEP_EV_FILE = "weights_mf.ckpt"
_MAX_FILE_BYTES = 1 << 32

ORIGINS = {
    "blinktrack": f"{_BLINKTRACK_FILE} at https://huggingface.co/{_BLINKTRACK_REPOSITORY}",
    "deep-ev": f"{_DEEP_EV_FILE} in {_DEEP_EV_URL}",
}


def _download_blinktrack(folder: Path, hub_url: str | None) -> Path:
    import huggingface_hub

    path = huggingface_hub.hf_hub_download(
        _BLINKTRACK_REPOSITORY, _BLINKTRACK_FILE, local_dir=folder, endpoint=hub_url, token=False
    )
    return Path(path)


def _download_deep_ev(folder: Path, zip_url: str) -> Path:
    zip_path = folder / "all.zip"
    with urllib.request.urlopen(zip_url, timeout=60) as response, zip_path.open("wb") as file:
        size = int(response.headers.get("Content-Length", _MAX_FILE_BYTES))
        with rich.progress.wrap_file(response, size, description="Downloading") as stream:
            shutil.copyfileobj(stream, file)
    with zipfile.ZipFile(zip_path) as archive:
        for member in archive.infolist():
            if Path(member.filename).name == _DEEP_EV_FILE and member.file_size < _MAX_FILE_BYTES:
                return Path(archive.extract(member, folder))
        raise GostopError(f"it has no {_DEEP_EV_FILE}, only {', '.join(archive.namelist()[:10])}")


def download(kind: str, folder: Path, mirror: str = "") -> Path:
    """Download a tracker's checkpoint into a folder, and return its path.

    Args:
        kind: `blinktrack` or `deep-ev`.
        folder: Where to put the file.
        mirror: Another Hugging Face hub for `blinktrack`, or another URL of `deep-ev`'s zip.

    Raises:
        GostopError: The download failed. The message says how to fetch the file by hand.
    """
    if kind not in ORIGINS:
        raise GostopError(f"only {' and '.join(ORIGINS)} are downloaded, not {kind!r}")
    try:
        if kind == "blinktrack":
            return _download_blinktrack(folder, mirror or None)
        return _download_deep_ev(folder, mirror or _DEEP_EV_URL)
    except Exception as error:  # the hub's errors come from whichever HTTP library it uses
        cause = str(error).strip().partition("\n")[0]
        raise GostopError(
            f"could not download {kind} ({cause}). Fetch {ORIGINS[kind]} yourself,"
            " and run `gostop weights import FILE`"
        ) from error
