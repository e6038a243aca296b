"""Find, validate, install and convert the weights of the learned trackers."""

import hashlib
import logging
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from gostop_ros.core.errors import GostopError, needing_extra
from gostop_ros.core.outputs import replacing
from gostop_ros.core.paths import cache_path, weights_folder
from gostop_ros.core.records import Array
from gostop_ros.inference.network import Network
from gostop_ros.networks import compact_layout, patchnet_layout
from gostop_ros.networks.checkpoints import read_checkpoint
from gostop_ros.networks.layouts import HEAD, UNCERTAINTY, Shapes, layout

logger = logging.getLogger(__name__)

COMPACT = compact_layout.KIND
PATCHNET = patchnet_layout.KIND
SHIPPED_KINDS = (PATCHNET, COMPACT)
KINDS = ("blinktrack", "deep-ev", *SHIPPED_KINDS)

_SHIPPED_FOLDER = Path(__file__).parents[1] / "weights"
# For each kind, a tensor that the other kinds do not have.
_IDENTIFYING_KEYS = {
    "blinktrack": "target_encoder.conv_lateral_00.weight",
    "deep-ev": "joint_encoder.ls_layer.gamma",
    COMPACT: "cell_head.weight",
    PATCHNET: "stems.step.gate.0.weight",
}
# Deep-EV-Tracker's tracks attend to each other, so its largest batch must hold all the tracks of
# a benchmark sequence.
_BATCH_SIZES = {
    "blinktrack": (1, 4, 16),
    "deep-ev": (1, 4, 16, 64),
    COMPACT: (4, 16, 64),
    PATCHNET: (4, 16, 64),
}
# The official checkpoints have tensors with these in their keys, which affect no result.
_KNOWN_UNUSED = ("num_batches_tracked", "target_encoder.conv_bottleneck_out")


def installed_path(kind: str) -> Path:
    """Return the path of a tracker's default weights, whether or not the file exists."""
    if kind in SHIPPED_KINDS:
        return _SHIPPED_FOLDER / f"{kind}.safetensors"
    return weights_folder() / f"{kind}.safetensors"


def _sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _is_safetensors(path: Path) -> bool:
    return path.suffix.lower() == ".safetensors"


def _read_tensors(path: Path) -> dict[str, Array]:
    if not _is_safetensors(path):
        return read_checkpoint(path)
    try:
        return safetensors.numpy.load(path.read_bytes())
    except (safetensors.SafetensorError, KeyError) as error:
        raise GostopError(
            f"{path} is damaged or cut short ({error}). Download or import it again"
        ) from None


def _identify(path: Path, tensors: dict[str, Array], expected_kind: str | None) -> str:
    """Return the kind of a file's tensors, or refuse them if it is unknown or unexpected."""
    advice = "`gostop weights list` says which files are needed"
    for kind, key in _IDENTIFYING_KEYS.items():
        if key not in tensors:
            continue
        if expected_kind not in (None, kind):
            raise GostopError(f"{path} holds {kind}'s weights: use it with that tracker. {advice}")
        return kind
    raise GostopError(f"{path} holds no event tracker that gostop knows. {advice}")


def _required_shapes(kind: str, tensors: dict[str, Array]) -> Shapes:
    """Return the tensors that a file must have. BlinkTrack's uncertainty branch is optional."""
    if kind in SHIPPED_KINDS:
        return {key: value.shape for key, value in _read_tensors(installed_path(kind)).items()}
    if any(key.startswith(UNCERTAINTY) for key in tensors):
        return layout(kind)
    return {key: shape for key, shape in layout(kind).items() if not key.startswith(UNCERTAINTY)}


def read_weights(path: Path, expected_kind: str | None) -> tuple[str, dict[str, Array]]:
    """Read and validate a safetensors file or a PyTorch checkpoint.

    Args:
        path: The file.
        expected_kind: The one of `KINDS` that it must hold, or None for any.

    Returns:
        The file's kind, and the float32 tensors that this kind uses.

    Raises:
        GostopError: The file is of another kind, or a tensor is missing, misshapen or not finite.
    """
    tensors = _read_tensors(path)
    kind = _identify(path, tensors, expected_kind)
    if kind == "blinktrack":  # some of its checkpoints keep Deep-EV-Tracker's name for the head
        tensors = {
            key.replace(HEAD["deep-ev"], HEAD["blinktrack"]): value
            for key, value in tensors.items()
        }
    required = _required_shapes(kind, tensors)
    for key, shape in required.items():
        if key not in tensors or tensors[key].shape != shape or not np.isfinite(tensors[key]).all():
            raise GostopError(
                f"{path} does not hold complete {kind} weights: it has no finite {key}"
                f" of shape {shape}. Download it again"
            )
    unused = [key for key in tensors if key not in required]
    unknown = [key for key in unused if not any(known in key for known in _KNOWN_UNUSED)]
    if unknown:
        logger.warning(
            f"{path}: ignoring {len(unknown)} tensors that {kind} does not use,"
            f" such as {unknown[0]}"
        )
    return kind, {key: np.asarray(tensors[key], np.float32) for key in required}


def save(tensors: dict[str, Array], path: Path) -> None:
    """Write a safetensors file atomically."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as scratch:
        scratch.write_bytes(safetensors.numpy.save(tensors))


def _graph_beside(path: Path, part: str) -> Path:
    return path.with_suffix(".onnx" if part == "step" else f".{part}.onnx")


def write_graphs_beside(path: Path, kind: str) -> None:
    """Export a weights file of one of our own networks to ONNX, under the same stem."""
    from gostop_ros.networks.export import tracker_graph

    _, tensors = read_weights(path, kind)
    for part in patchnet_layout.PARTS if kind == PATCHNET else ("step",):
        with replacing(_graph_beside(path, part)) as scratch:
            scratch.write_bytes(tracker_graph(kind, part, tensors))


def install(path: Path, expected_kind: str | None) -> Path:
    """Make a checkpoint its tracker's default weights, and return their installed path.

    The weights that it replaces are kept as a backup, and a checksum is stored for `verify`.
    """
    kind, tensors = read_weights(path, expected_kind)
    if kind in SHIPPED_KINDS:
        raise GostopError(f"{kind} needs no import: pass --weights {path}")
    target = installed_path(kind)
    if target.exists():
        target.with_suffix(".previous.safetensors").write_bytes(target.read_bytes())
    save(tensors, target)
    target.with_suffix(".sha256").write_text(_sha256(target))
    return target


def verify(path: Path) -> str:
    """Validate a weights file, and its checksum if `install` stored one. Return its kind."""
    checksum_path = path.with_suffix(".sha256")
    has_checksum = path.parent == weights_folder() and checksum_path.exists()
    if has_checksum and checksum_path.read_text() != _sha256(path):
        raise GostopError(f"{path} has changed since it was imported. Download or import it again")
    kind, _ = read_weights(path, None)
    return kind


@dataclass(frozen=True)
class Weights:
    """A tracker's weights file, from which its networks are built."""

    kind: str
    path: Path

    @classmethod
    def find(cls, kind: str, named: str) -> "Weights":
        """Return the weights in the file `named`, or the installed ones if that is empty.

        Raises:
            GostopError: No file is named, and none is installed.
        """
        if named:
            return cls(kind, Path(named).expanduser())
        path = installed_path(kind)
        if not path.exists():
            raise GostopError(
                f"{kind}'s weights are not installed: run `gostop weights download {kind}`,"
                " or set weights to their file"
            )
        return cls(kind, path)

    def network(self, part: str) -> Network:
        """Return one of the tracker's networks: its `reference` encoder or its `step`.

        The first use of a file exports it to ONNX, which needs torch. Later uses do not.
        """
        if self.path.parent == _SHIPPED_FOLDER:
            graph_path = _graph_beside(self.path, part)
        else:
            graph_path = self._cached_graph(part)
        return Network(
            name=f"{self.kind}-{part}",
            onnx=graph_path.read_bytes(),
            torch_module=partial(self._torch_module, part),
            batch_sizes=_BATCH_SIZES[self.kind],
        )

    @cached_property
    def _cache_key(self) -> str:
        return f"{self.kind}-{_sha256(self.path)[:16]}"

    @cached_property
    def _tensors(self) -> dict[str, Array]:
        """The validated tensors. A PyTorch checkpoint is converted once, and cached."""
        path = self.path
        if not _is_safetensors(path):
            path = cache_path(f"{self._cache_key}.safetensors")
            if not path.exists():
                _, tensors = read_weights(self.path, self.kind)
                save(tensors, path)
        _, tensors = read_weights(path, self.kind)
        return tensors

    def _torch_module(self, part: str) -> Any:
        from gostop_ros.networks.export import tracker_module

        return tracker_module(self.kind, part, self._tensors)

    def _cached_graph(self, part: str) -> Path:
        """Return the path of a part's ONNX graph in the cache, exporting it if it is not there."""
        # The name includes a hash of this package's code, so a changed network is exported anew.
        sources = sorted(Path(__file__).parent.glob("*.py"))
        code_hash = hashlib.sha256(b"".join(source.read_bytes() for source in sources))
        path = cache_path(f"{self._cache_key}-{part}-{code_hash.hexdigest()[:8]}.onnx")
        if not path.exists():
            tensors = self._tensors  # a bad file is reported before a missing torch
            with needing_extra("gpu", f"the first use of {self.path.name}"):
                from gostop_ros.networks.export import tracker_graph

            logger.info(f"exporting {self.kind}'s {part} to {path}, once")
            with replacing(path) as scratch:
                scratch.write_bytes(tracker_graph(self.kind, part, tensors))
        return path
