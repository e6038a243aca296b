"""Weigh a tracker's estimate against what the track's neighbours say.

An occluder's edge can pass for a simple feature and drag it away, with a good fit all along. So
even a healthy track is watched, from an anchor: a time at which it has since proved to be right.
"""

import math

from gostop_ros.core.kernels import Record, kernel
from gostop_ros.core.records import Array
from gostop_ros.core.small_matrices import distance_from_identity, times_inverse
from gostop_ros.tracking.trackers import Template
from gostop_ros.tracking.tracks import State
from gostop_ros.tracking.validation import neighbours

# TRUSTED and VOUCHED are TRACKING. A VAGUE estimate stands, but is too faint or too new to be sure
# of. A CARRIED one gives way to its neighbours' guess, and a MISPLACED one's tracker starts
# again there.
TRUSTED, VOUCHED, VAGUE, DOUBTED, CARRIED, MISPLACED = range(6)

_SOUND_HEALTH = 0.85
_SOUND_SIGMA_PX = 1.2
_TRUSTED_HEALTH = 0.7
_RETURNING_HEALTH = 0.9
_TRUSTED_SIGMA_PX = 2.0
_TRUSTED_VISIBILITY = 0.5
_HALF_COVERED_VISIBILITY = 0.6
_WITNESS_SIGMA_PX = 1.5  # neighbours this sure can vouch for a faint or half-covered track
_CARRYING_SIGMA_PX = 6.0
_AGREEMENT_PX = 1.0  # and two of the neighbours' standard deviations
_OWN_SIGMAS = 4.0
_WATCH_INTERVAL_US = 15_000
_PROBATION_US = 100_000
_PROVING_PX = 12.0

# A lone track may leave its neighbours if it has this health and keeps their warp or its own,
# or if it is beyond all doubt.
_INDEPENDENT_HEALTH = 0.8
_SAME_WARP = 0.15
_FLAWLESS_HEALTH = 0.96
_FLAWLESS_SIGMA_PX = 0.6
_COMPANION_PX = 40.0


@kernel
def _warp_change(warp: Array, before: Array) -> float:
    return distance_from_identity(*times_inverse(warp, before))


@kernel
def _moves_by_itself(
    slot: int,
    estimate: Record,
    guess: Record,
    company: Record,
    tracks: Array,
    trails: Array,
    all_slots: Array,
) -> bool:
    """Whether a healthy track that has left its neighbours is on another object."""
    if estimate.fit_score >= _FLAWLESS_HEALTH and estimate.sigma_px <= _FLAWLESS_SIGMA_PX:
        return True
    twist = min(_warp_change(estimate.warp, guess.warp), _warp_change(estimate.warp, company.warp))
    if estimate.fit_score >= _INDEPENDENT_HEALTH and twist < _SAME_WARP:
        return True
    return neighbours.has_companion(slot, tracks, trails, all_slots, _COMPANION_PX)


@kernel
def _is_unproven(track: Record, estimate: Record) -> bool:
    """Whether nothing yet shows that what a chosen point has learned is what was chosen."""
    from_events = estimate.template != Template.FROM_FRAME.value
    return bool(from_events and track.chosen and track.anchor_us <= track.born_us)


@kernel
def _proves_itself(track: Record, estimate: Record, seed: Record) -> bool:
    """A corner at the point itself, seen from the start, is no passing edge's."""
    gone_px = math.hypot(estimate.x - seed.x, estimate.y - seed.y)
    in_time = gone_px <= _PROVING_PX or track.state == State.TRACKING.value
    centred = estimate.template != Template.OFF_CENTRE.value
    return bool(in_time and estimate.sigma_px <= _TRUSTED_SIGMA_PX and centred)


@kernel
def _contested(
    slot: int,
    estimate: Record,
    guess: Record,
    company: Record,
    tracks: Array,
    trails: Array,
    all_slots: Array,
    now_us: int,
) -> int:
    track = tracks[slot]
    apart_px = math.hypot(estimate.x - guess.x, estimate.y - guess.y)
    guessed = guess.sigma_px <= _CARRYING_SIGMA_PX
    if (
        estimate.template == Template.MISSING.value
    ):  # its tracker checks the guess against its first move
        return MISPLACED if guessed else DOUBTED
    agreed = not guessed or apart_px <= _AGREEMENT_PX + 2 * guess.sigma_px
    healthy = estimate.fit_score >= _TRUSTED_HEALTH and estimate.visibility >= _TRUSTED_VISIBILITY
    sharp = estimate.sigma_px <= _TRUSTED_SIGMA_PX
    unbroken = track.last_rejected_us < track.anchor_us
    if not (unbroken or guessed):  # among much that passes by, something will fit fairly well
        healthy &= sharp and estimate.fit_score >= _RETURNING_HEALTH
    unconfirmed = _is_unproven(track, estimate) and not (guessed and agreed)
    if unconfirmed and healthy and not _proves_itself(track, estimate, company):
        return CARRIED if guessed and apart_px <= _OWN_SIGMAS * estimate.sigma_px else VAGUE
    if agreed and healthy and sharp:
        return TRUSTED
    vouching = agreed and guess.sigma_px <= _WITNESS_SIGMA_PX
    if vouching and estimate.visibility >= _HALF_COVERED_VISIBILITY:
        estimate.sigma_px = min(estimate.sigma_px, math.hypot(guess.sigma_px, apart_px / 2))
        return VOUCHED
    if healthy and estimate.is_inlier and not sharp:  # the neighbours may be on another object
        return CARRIED if guessed and apart_px <= _OWN_SIGMAS * estimate.sigma_px else VAGUE
    if (
        healthy
        and unbroken
        and _moves_by_itself(slot, estimate, guess, company, tracks, trails, all_slots)
    ):
        track.anchor_us = now_us
        track.candidate_us = now_us
        return TRUSTED
    if not guessed:
        return DOUBTED
    return CARRIED if estimate.is_inlier and agreed else MISPLACED


@kernel
def judge(
    slot: int,
    estimate: Record,
    company: Record,
    tracks: Array,
    trails: Array,
    all_slots: Array,
    now_us: int,
    guess: Record,
) -> tuple[int, bool]:
    """The verdict, and whether the estimate is sound by itself. Leave any guess in `guess`."""
    track = tracks[slot]
    verdict = TRUSTED
    sharp = estimate.sigma_px <= _SOUND_SIGMA_PX
    sound = sharp and estimate.fit_score >= _SOUND_HEALTH
    sound &= estimate.visibility >= _TRUSTED_VISIBILITY
    on_probation = track.last_rejected_us >= track.anchor_us or _is_unproven(track, estimate)
    if not sound or on_probation or now_us - track.last_checked_us >= _WATCH_INTERVAL_US:
        if company.t_us != track.anchor_us:
            neighbours.gather(company, slot, track.anchor_us, tracks, trails, all_slots)
        neighbours.carry(company, tracks, trails, now_us, guess)
        verdict = _contested(slot, estimate, guess, company, tracks, trails, all_slots, now_us)
        track.last_checked_us = now_us
    if verdict != TRUSTED or not sharp:
        track.candidate_us = now_us
        if (
            verdict > VOUCHED
            and estimate.template != Template.MISSING.value
            and not estimate.is_inlier
        ):
            track.last_rejected_us = now_us
    elif now_us - track.candidate_us >= _PROBATION_US:
        track.anchor_us = track.candidate_us + 1
        track.candidate_us = now_us
    return verdict, sound and verdict == TRUSTED
