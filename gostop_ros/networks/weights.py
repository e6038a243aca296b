"""A learned tracker's weights: find them, check them, and convert them once."""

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
from gostop_ros.networks import compact_layout
from gostop_ros.networks.checkpoints import read_checkpoint
from gostop_ros.networks.layouts import HEAD, UNCERTAINTY, Shapes, layout

logger = logging.getLogger(__name__)


COMPACT = compact_layout.KIND
SHIPPED = Path(__file__).parents[1] / "weights" / f"{COMPACT}.safetensors"
KINDS = ("blinktrack", "deep-ev", COMPACT)
# Deep-EV-Tracker's tracks attend to each other, so its largest batch holds a whole benchmark's.
_BATCH_SIZES = {"blinktrack": (1, 4, 16), "deep-ev": (1, 4, 16, 64), COMPACT: (4, 16, 64)}
_UNUSED = ("num_batches_tracked", "target_encoder.conv_bottleneck_out")


def installed_path(kind: str) -> Path:
    """Where a tracker's weights are when no file is named."""
    return SHIPPED if kind == COMPACT else weights_folder() / f"{kind}.safetensors"


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _read(path: Path) -> dict[str, Array]:
    if path.suffix.lower() != ".safetensors":
        return read_checkpoint(path)
    try:
        return safetensors.numpy.load(path.read_bytes())
    except (safetensors.SafetensorError, KeyError) as error:
        raise GostopError(
            f"{path} is damaged or cut short ({error}). Download or import it again"
        ) from None


def kind_of(tensors: dict[str, Array]) -> str | None:
    """Which tracker some tensors are for."""
    marks = (
        "target_encoder.conv_lateral_00.weight",
        "joint_encoder.ls_layer.gamma",
        "cell_head.weight",
    )
    return next((kind for kind, mark in zip(KINDS, marks, strict=True) if mark in tensors), None)


def _expected(kind: str, tensors: dict[str, Array]) -> Shapes:
    if kind == COMPACT:
        return {key: value.shape for key, value in _read(SHIPPED).items()}
    has_branch = any(key.startswith(UNCERTAINTY) for key in tensors)
    return {
        key: shape
        for key, shape in layout(kind).items()
        if has_branch or not key.startswith(UNCERTAINTY)
    }


def read_checked(path: Path, kind: str | None) -> tuple[str, dict[str, Array]]:
    """A file's kind and the tensors that it needs, if all are there, well-shaped and finite."""
    tensors = _read(path)
    if (found := kind_of(tensors)) is None or kind not in (None, found):
        holds = (
            f"{found}'s weights: use it with that tracker"
            if found
            else "no event tracker that gostop knows"
        )
        raise GostopError(
            f"{path} holds {holds}. `gostop weights list` says which files are needed"
        )
    if found == "blinktrack":  # some of its checkpoints keep Deep-EV-Tracker's name for the head
        tensors = {
            key.replace(HEAD["deep-ev"], HEAD[found]): value for key, value in tensors.items()
        }
    expected = _expected(found, tensors)
    for key, shape in expected.items():
        if key not in tensors or tensors[key].shape != shape or not np.isfinite(tensors[key]).all():
            raise GostopError(
                f"{path} is not whole {found} weights: it has no finite {key} "
                f"of shape {shape}. Download it again"
            )
    if extra := [
        key for key in tensors if key not in expected and not any(u in key for u in _UNUSED)
    ]:
        logger.info(
            f"{path}: ignoring {len(extra)} tensors that {found} does not use, such as {extra[0]}"
        )
    return found, {key: np.asarray(tensors[key], np.float32) for key in expected}


def save(tensors: dict[str, Array], path: Path) -> None:
    """Write a safetensors file, whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as scratch:
        scratch.write_bytes(safetensors.numpy.save(tensors))


def install(path: Path, kind: str | None) -> Path:
    """Make a checkpoint its tracker's default weights, and return where they now are."""
    kind, tensors = read_checked(path, kind)
    if kind == COMPACT:
        raise GostopError(f"{COMPACT} needs no import: pass --weights {path}")
    if (target := installed_path(kind)).exists():
        target.with_suffix(".previous.safetensors").write_bytes(target.read_bytes())
    save(tensors, target)
    target.with_suffix(".sha256").write_text(_digest(target))
    return target


def verify(path: Path) -> str:
    """Check a file, and its checksum if one was stored with it. Return its kind."""
    checksum = path.with_suffix(".sha256")
    if (
        path.parent == weights_folder()
        and checksum.exists()
        and checksum.read_text() != _digest(path)
    ):
        raise GostopError(f"{path} has changed since it was imported. Download or import it again")
    return read_checked(path, None)[0]


@dataclass(frozen=True)
class Weights:
    """A tracker's weights, and the networks that are made of them."""

    kind: str
    path: Path

    @classmethod
    def find(cls, kind: str, named: str) -> "Weights":
        """The named file, or else the installed one. There is no other fallback."""
        if named:
            return cls(kind, Path(named).expanduser())
        if not (path := installed_path(kind)).exists():
            raise GostopError(
                f"{kind}'s weights are not installed: run `gostop weights download {kind}`,"
                " or set weights to their file"
            )
        return cls(kind, path)

    @cached_property
    def _key(self) -> str:
        return f"{self.kind}-{_digest(self.path)[:16]}"

    @cached_property
    def _tensors(self) -> dict[str, Array]:
        if self.path.suffix.lower() == ".safetensors":
            return read_checked(self.path, self.kind)[1]
        if not (converted := cache_path(f"{self._key}.safetensors")).exists():
            save(read_checked(self.path, self.kind)[1], converted)
        return read_checked(converted, self.kind)[1]

    def network(self, part: str) -> Network:
        """The tracker's `reference` or `step`. Torch is needed only once, to export it."""
        graph_path = SHIPPED.with_suffix(".onnx") if self.path == SHIPPED else self._exported(part)
        return Network(
            f"{self.kind}-{part}",
            graph_path.read_bytes(),
            partial(self._module, part),
            _BATCH_SIZES[self.kind],
        )

    def _module(self, part: str) -> Any:
        from gostop_ros.networks.export import tracker_module

        return tracker_module(self.kind, part, self._tensors)

    def _exported(self, part: str) -> Path:
        code = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
        path = cache_path(f"{self._key}-{part}-{hashlib.sha256(code).hexdigest()[:8]}.onnx")
        if not path.exists():
            tensors = self._tensors
            with needing_extra("gpu", f"the first use of {self.path.name}"):
                from gostop_ros.networks.export import tracker_graph

            logger.info(f"exporting {self.kind}'s {part} to {path}, once")
            with replacing(path) as scratch:
                scratch.write_bytes(tracker_graph(self.kind, part, tensors))
        return path
