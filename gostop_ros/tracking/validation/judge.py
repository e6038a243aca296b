"""The judge: a small recurrent network that says whether a track is still on its point.

A tracker that has slipped soon learns its new place, and then looks sure again. Only a track's
history shows that. So the judge reads the evidence of every stop into a gated recurrent unit:

    r, z = sigmoid(W x + U h)    n = tanh(W x + r U h)    h = (1 - z) n + z h

Its verdict comes from h and x through one hidden layer. It never moves a track.
"""

import math
from pathlib import Path
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
import safetensors

from gostop_ros.core.errors import GostopError
from gostop_ros.core.kernels import Record, kernel
from gostop_ros.core.records import Array
from gostop_ros.settings import MAX_TRACKS
from gostop_ros.tracking.validation import evidence, thresholds

STATE = 24
HIDDEN = 32
# The outputs. The first three are log odds.
WRONG, LOST, VISIBLE, LOG_ERROR = range(4)
OUTPUTS = 4
WRONG_PX = 4.5
LOST_PX = 15.0
_ERROR_PER_SIGMA = 1.06  # the geometric mean of the distance, under a round Gaussian

# Each layer is (inputs + 1, outputs), and its last row is the bias.
WEIGHTS = np.dtype(
    [
        ("from_evidence", "f4", (evidence.ENTRIES + 1, 3 * STATE)),
        ("from_state", "f4", (STATE + 1, 3 * STATE)),
        ("hidden", "f4", (evidence.ENTRIES + STATE + 1, HIDDEN)),
        ("output", "f4", (HIDDEN + 1, OUTPUTS)),
    ]
)
VERDICT = np.dtype(
    [
        ("is_confirmed", "?"),
        ("seems_lost", "?"),  # probably far from its point, or covered
        ("sigma_px", "f8"),  # with the chance that it is wrong
    ],
    align=True,
)
CASE = np.dtype(
    [
        ("id", "i8"),
        ("hearings", "i8"),
        ("evidence", "f4", evidence.ENTRIES),  # for the next one
        ("heard", "f4", evidence.ENTRIES + STATE),  # that of the last one, and the state after it
        ("heard_us", "i8"),
        ("heard_xy", "f8", 2),  # the tested position
        ("own_xy", "f8", 2),  # the tracker's
        ("own_visibility", "f8"),
        ("seed_xy", "f8", 2),
        ("is_shown", "?"),  # by a frame, or by the events of a move
        ("is_adrift", "?"),  # it was surely lost, and neither its group nor a frame has found it
        ("verdict", VERDICT),
    ],
    align=True,
)


class Judge(NamedTuple):
    """One record of `WEIGHTS` or none, and a `CASE` for each slot.

    With no weights the evidence is still kept, which is how a first judge gets its training data.
    """

    weights: Array
    cases: Array


@runtime_checkable
class Judged(Protocol):
    """A tracker that has a judge. Any other is taken at its word."""

    judge: Judge


def new_judge(weights: Array | None = None) -> Judge:
    """Return a judge that has heard nothing."""
    return Judge(np.zeros(0, WEIGHTS) if weights is None else weights, np.zeros(MAX_TRACKS, CASE))


def find_judge(named: str, tracker: str) -> Judge:
    """Return the judge that the `judge` parameter names."""
    if named == "none":
        return new_judge()
    shipped = Path(__file__).parents[2] / "weights" / f"judge_{tracker}.safetensors"
    return read_judge(Path(named or shipped).expanduser(), tracker)


def read_judge(path: Path, tracker: str) -> Judge:
    """Read a file of `gostop train judge`, and refuse one for another tracker."""
    weights = np.zeros(1, WEIGHTS)
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            for name in WEIGHTS.names or ():
                weights[name] = file.get_tensor(name).reshape(WEIGHTS[name].shape)
    except (safetensors.SafetensorError, ValueError):
        raise GostopError(f"{path} is not a judge: make one with `gostop train judge`") from None
    if metadata != judge_metadata(tracker) or not np.isfinite(weights.view(np.float32)).all():
        raise GostopError(f"{path} is not a judge for {tracker}: train one with that tracker")
    return new_judge(weights)


def judge_metadata(tracker: str) -> dict[str, str]:
    """Return what a judge's file says of itself."""
    return {"tracker": tracker, "evidence": evidence.VERSION}


@kernel
def _layer(weights: Array, inputs: Array) -> Array:
    outputs: Array = weights[len(inputs)].copy()
    for i, value in enumerate(inputs):
        row = weights[i]
        for j in range(len(outputs)):
            outputs[j] += value * row[j]
    return outputs


@kernel
def _sigmoid(value: float) -> float:
    return 1 / (1 + math.exp(-value))


@kernel
def run_judge(weights: Record, heard: Array) -> Array:
    """Update the state in `heard` by the evidence in it, and return the `OUTPUTS`."""
    state = heard[evidence.ENTRIES :]
    new = _layer(weights.from_evidence, heard[: evidence.ENTRIES])
    old = _layer(weights.from_state, state)
    for i in range(STATE):
        reset = _sigmoid(new[i] + old[i])
        keep = _sigmoid(new[STATE + i] + old[STATE + i])
        candidate = 2 * _sigmoid(2 * (new[2 * STATE + i] + reset * old[2 * STATE + i])) - 1
        state[i] = candidate + keep * (state[i] - candidate)
    return _layer(weights.output, np.maximum(_layer(weights.hidden, heard), np.float32(0)))


@kernel
def _sigma_px(sigma_px: float, doubt: float) -> float:
    return math.sqrt(sigma_px**2 + doubt * thresholds.SCATTER_PX**2)


@kernel
def is_confirmed(estimate: Record) -> bool:
    """Return whether a tested `ESTIMATE` is by its own word sure enough to be TRACKING."""
    return bool(
        not estimate.is_predicted
        and estimate.sigma_px <= thresholds.TRACKING_SIGMA_PX
        and estimate.doubt <= thresholds.TRACKING_DOUBT
        and estimate.visibility >= thresholds.TRACKING_VISIBILITY
    )


@kernel
def stated_sigma_px(estimate: Record) -> float:
    """Return a tested `ESTIMATE`'s own uncertainty, with the chance that it is wrong."""
    return _sigma_px(estimate.sigma_px, 0 if estimate.is_predicted else estimate.doubt)


@kernel
def take_at_its_word(estimate: Record, verdict: Record) -> None:
    """Write the `VERDICT` that a tested `ESTIMATE` gives of itself."""
    verdict.is_confirmed = is_confirmed(estimate)
    verdict.seems_lost = not (
        estimate.doubt < 0.5 and estimate.visibility >= thresholds.TRACKING_VISIBILITY
    )
    verdict.sigma_px = stated_sigma_px(estimate)


@kernel
def open_case(case: Record, track: Record, has_frame: bool) -> None:
    """Begin the `CASE` of a new track. Without a frame, nothing has yet shown its point."""
    evidence.note_seed(case.evidence, has_frame)
    case.heard[:] = 0
    case.id = track.id
    case.hearings = 0
    case.own_xy[0] = track.x
    case.own_xy[1] = track.y
    case.own_visibility = 1
    case.seed_xy[:] = case.own_xy
    case.is_shown = has_frame
    case.is_adrift = False
    case.verdict.is_confirmed = has_frame
    case.verdict.seems_lost = False
    case.verdict.sigma_px = track.sigma_px


@kernel
def hear(
    judge: Judge, slot: int, tested: Record, is_news: bool, is_backed: bool, now_us: int
) -> None:
    """Renew a slot's `verdict` by its evidence. `is_backed` says that its group agrees with it.

    Without news the verdict stands, so that a long rest does not wear away what the judge knows.
    """
    case = judge.cases[slot]
    verdict = case.verdict
    is_news |= evidence.has_frame_note(case.evidence)
    if is_news:
        case.heard[: evidence.ENTRIES] = case.evidence
        case.hearings += 1
        case.heard_us = now_us
        case.heard_xy[0] = tested.x
        case.heard_xy[1] = tested.y
        evidence.clear_frame_note(case.evidence)
    if len(judge.weights) == 0:
        take_at_its_word(tested, verdict)
    elif is_news:
        outputs = run_judge(judge.weights[0], case.heard)
        doubt = _sigmoid(outputs[WRONG])
        is_visible = _sigmoid(outputs[VISIBLE]) >= thresholds.JUDGED_VISIBILITY
        way_px = math.hypot(tested.x - case.seed_xy[0], tested.y - case.seed_xy[1])
        case.is_shown |= way_px > thresholds.SHOWN_PX
        # A lost tracker learns whatever it lands on, so it cannot vouch for its own return.
        case.is_adrift &= not is_backed
        case.is_adrift |= _sigmoid(outputs[LOST]) > thresholds.ADRIFT_CHANCE
        is_measured = case.is_shown and not (tested.is_predicted or case.is_adrift)
        verdict.is_confirmed = is_measured and is_visible and doubt <= thresholds.JUDGED_DOUBT
        verdict.seems_lost = case.is_adrift or outputs[LOST] > 0 or outputs[VISIBLE] < 0
        verdict.sigma_px = _sigma_px(math.exp(outputs[LOG_ERROR]) / _ERROR_PER_SIGMA, doubt)
