"""Predict a feature's move, and draw what the network sees, in the heading frame."""

import math

import numpy as np
from numpy import float32 as f32

from gostop_ros.core.kernels import Record, kernel
from gostop_ros.core.records import Array
from gostop_ros.core.small_matrices import Matrix, as_matrix, inverse_2x2, product_2x2
from gostop_ros.networks.patchnet_layout import (
    CELL_PX,
    FRAME_CUE,
    GRID,
    LASTING,
    LEVER_PX,
    RECENT,
    SIGNED,
    TEMPLATE,
    UNSIGNED,
)
from gostop_ros.tracking.event_ring import RingView, ring_index, serials_between
from gostop_ros.tracking.trackers.patchnet.feature import (
    MEMORIES,
    MOST_EVENTS,
    TEMPLATE_PX,
)
from gostop_ros.tracking.trackers.patchnet.memory import (
    MEMORY_CENTRE,
    image_to_memory,
    memory_cell,
    read_plane,
)
from gostop_ros.tracking.trackers.patchnet.pictures import draw_picture

_CENTRE = (GRID - 1) / 2
_CELLS = GRID * GRID
_CELL_X = np.tile(np.arange(GRID, dtype=f32) - f32(_CENTRE), GRID)
_CELL_Y = np.repeat(np.arange(GRID, dtype=f32) - f32(_CENTRE), GRID)
_REACH_PX = 22  # of the events that are read, from the middle of the move
_LONGEST_MOVE_PX = 8.0
_LARGEST_TURN_RAD = 0.4
_LEAST_HEADING_PX = 0.2
_NOISE_WEIGHT = 0.2  # of an unsupported event, in measuring how far a move has come
_EVENT_KNEE = 0.7
_PICTURE_KNEE = 1.0
_LEAST_SCALE = 0.12
_PRIOR_EVENTS = 8
_UNSWEPT_PX = 1.5  # a gradient that no move has crossed is taken to be zero, with this weight


@kernel
def _read_events(prediction: Record, ring: RingView, start_us: int, end_us: int) -> None:
    """Copy the events around `prediction.xy`. Their order gives the move's progress at each."""
    left = round(prediction.xy[0]) - _REACH_PX
    top = round(prediction.xy[1]) - _REACH_PX
    first, last = serials_between(ring, start_us, end_us)
    kept = prediction.events
    count = 0
    supported = 0
    total = f32(0)
    for serial in range(last - 1, first - 1, -1):
        event = ring.events[ring_index(serial)]
        if max(np.uint64(event.x - left), np.uint64(event.y - top)) <= 2 * _REACH_PX:
            weight = f32(1) if event.supported else f32(_NOISE_WEIGHT)
            kept[count, 0] = event.x
            kept[count, 1] = event.y
            kept[count, 2] = 2 * event.on - 1
            kept[count, 3] = total + weight / 2
            total += weight
            supported += event.supported
            count += 1
            if count == MOST_EVENTS:
                break
    for index in range(count):
        kept[index, 3] /= total
    prediction.count = count
    prediction.supported = supported


@kernel
def predict(
    feature: Record, ring: RingView, start_us: int, end_us: int, prediction: Record
) -> None:
    """Fill in a `PREDICTION` for a window, at constant velocity and spin.

    Events come in proportion to speed, so their rate scales the move. That shows a sudden stop.
    """
    estimate = feature.estimate
    length_s = max(end_us - start_us, 1) / 1e6
    gap_s = max(start_us - feature.t_us, 0) / 1e6  # events were lost, or held only noise
    speed_px_s = math.hypot(estimate.vx_px_s, estimate.vy_px_s)
    moving_s = min(length_s, _LONGEST_MOVE_PX / (speed_px_s + 1e-6))
    prediction.xy[0] = estimate.x + estimate.vx_px_s * (gap_s + moving_s / 2)
    prediction.xy[1] = estimate.y + estimate.vy_px_s * (gap_s + moving_s / 2)
    _read_events(prediction, ring, start_us, end_us)
    prediction.length_s = length_s
    prediction.unscaled_move_px = speed_px_s * moving_s
    if feature.event_rate_hz:
        expected = feature.event_rate_hz * moving_s
        pace = (prediction.supported + _PRIOR_EVENTS / 4) / (expected + _PRIOR_EVENTS / 4)
        # More events may also come from an occluder or a lamp.
        moving_s *= min(pace, 1.0) if moving_s < length_s else min(pace, math.sqrt(pace), 1.4)

    turn = min(max(feature.spin_rad_s * moving_s, -_LARGEST_TURN_RAD), _LARGEST_TURN_RAD)
    cos = math.cos(turn)
    sin = math.sin(turn)
    warp = prediction.warp
    turned = product_2x2((cos, -sin, sin, cos), as_matrix(estimate.warp))
    warp[0, 0], warp[0, 1], warp[1, 0], warp[1, 1] = turned
    prediction.turn_rad = turn
    prediction.move_px[0] = estimate.vx_px_s * moving_s
    prediction.move_px[1] = estimate.vy_px_s * moving_s
    prediction.xy[0] = estimate.x + estimate.vx_px_s * gap_s + prediction.move_px[0]
    prediction.xy[1] = estimate.y + estimate.vy_px_s * gap_s + prediction.move_px[1]
    if speed_px_s * moving_s > _LEAST_HEADING_PX:
        feature.heading[0] = estimate.vx_px_s / speed_px_s
        feature.heading[1] = estimate.vy_px_s / speed_px_s
    prediction.heading[0] = feature.heading[0]
    prediction.heading[1] = feature.heading[1]


@kernel
def heading_axes(prediction: Record) -> Matrix:
    """Return the rotation from the heading frame to the image."""
    cos = prediction.heading[0]
    sin = prediction.heading[1]
    return cos, -sin, sin, cos


@kernel
def _draw_events(prediction: Record, patch: Array) -> None:
    """Splat each event where its edge is at the window's end, into the two nearest time bins."""
    patch[: RECENT * _CELLS] = 0
    cos = f32(prediction.heading[0] / CELL_PX)
    sin = f32(prediction.heading[1] / CELL_PX)
    turn = f32(prediction.turn_rad)
    for event in prediction.events[: prediction.count]:
        to_come = event[3]
        x = event[0] - f32(prediction.xy[0]) + to_come * f32(prediction.move_px[0])
        y = event[1] - f32(prediction.xy[1]) + to_come * f32(prediction.move_px[1])
        along = cos * x + sin * y
        across = cos * y - sin * x
        u = along - to_come * turn * across + f32(_CENTRE)
        v = across + to_come * turn * along + f32(_CENTRE)
        if not (0 <= u < GRID - 1 and 0 <= v < GRID - 1):
            continue
        phase = min(max(f32(2.5) - f32(3) * to_come, f32(0)), f32(1.999))
        first = int(phase) * _CELLS + int(v) * GRID + int(u)
        later = phase - np.floor(phase)
        right = u - np.floor(u)
        lower = v - np.floor(v)
        for step, in_bin in ((0, f32(1) - later), (_CELLS, later)):
            for down, in_row in ((0, f32(1) - lower), (GRID, lower)):
                for across_by, in_column in ((0, f32(1) - right), (1, right)):
                    cell = first + step + down + across_by
                    weight = in_bin * in_row * in_column
                    patch[np.uint64(SIGNED * _CELLS + cell)] += weight * event[2]
                    patch[np.uint64(UNSIGNED * _CELLS + cell)] += weight


@kernel
def _mark_off_sensor(prediction: Record, width: int, height: int, patch: Array) -> None:
    x0 = prediction.xy[0]
    y0 = prediction.xy[1]
    if min(x0, y0, width - x0, height - y0) > GRID * CELL_PX * 0.71:
        return
    a, b, c, d = heading_axes(prediction)
    for cell in range(_CELLS):
        along = (cell % GRID - _CENTRE) * CELL_PX
        across = (cell // GRID - _CENTRE) * CELL_PX
        x = x0 + a * along + b * across
        y = y0 + c * along + d * across
        if not (0 <= x <= width - 1 and 0 <= y <= height - 1):
            for time_bin in range(3):
                patch[(UNSIGNED + time_bin) * _CELLS + cell] = -1


@kernel
def _gradient_map(swept: Array, to_memory: Matrix) -> Matrix:
    """Return the matrix from a memory's two sums to the gradient in the heading frame."""
    padded = (swept[0, 0] + _UNSWEPT_PX, swept[0, 1], swept[1, 0], swept[1, 1] + _UNSWEPT_PX)
    a, b, c, d = to_memory
    return product_2x2((a, c, b, d), inverse_2x2(padded))


@kernel
def _draw_memories(feature: Record, to_memory: Matrix, patch: Array) -> None:
    """Sample both memories. `to_memory` takes offsets in the heading frame."""
    a = f32(to_memory[0])
    b = f32(to_memory[1])
    c = f32(to_memory[2])
    d = f32(to_memory[3])
    for index in range(MEMORIES):
        memory = feature.memory[index]
        swept = feature.swept_px[index]
        gradient = _gradient_map(swept, to_memory)
        density = f32(1 / (swept[0, 0] + swept[1, 1] + _UNSWEPT_PX))
        first = (LASTING if index else RECENT) * _CELLS
        along = patch[first : first + _CELLS]
        across = patch[first + _CELLS : first + 2 * _CELLS]
        events = patch[first + 2 * _CELLS : first + 3 * _CELLS]
        for i in range(_CELLS):
            x = _CELL_X[i]
            y = _CELL_Y[i]
            cell = memory_cell(
                a * x + b * y + f32(MEMORY_CENTRE), c * x + d * y + f32(MEMORY_CENTRE)
            )
            sum_u = read_plane(memory, cell, 0)
            sum_v = read_plane(memory, cell, 1)
            along[i] = f32(gradient[0]) * sum_u + f32(gradient[1]) * sum_v
            across[i] = f32(gradient[2]) * sum_u + f32(gradient[3]) * sum_v
            events[i] = density * read_plane(memory, cell, 2)


@kernel
def _normalise(values: Array, knee: float) -> float:
    """Compress values above `knee` to their square root, scale them to size 1, and return its cue.

    Events have no fixed unit, and a faint feature must not vanish beside a strong edge.
    """
    energy = f32(0)
    for i in range(len(values)):
        values[i] /= np.sqrt(abs(values[i]) + f32(knee))
        energy += values[i] * values[i]
    scale = math.sqrt(energy / len(values)) + _LEAST_SCALE
    for i in range(len(values)):
        values[i] *= f32(0.8 / scale)
    return math.log(scale) + 1


@kernel
def _describe_feature(feature: Record, prediction: Record, patch: Array, cues: Array) -> None:
    """Write the memories, the template and the cues, which a window and a frame have in common."""
    axes = heading_axes(prediction)
    to_memory = product_2x2(image_to_memory(feature, prediction.warp), axes)
    to_template = product_2x2(inverse_2x2(as_matrix(prediction.warp)), axes)
    _draw_memories(feature, to_memory, patch)
    template = patch[TEMPLATE * _CELLS :]
    if feature.has_frame:
        centre = (TEMPLATE_PX - 1) / 2
        draw_picture(feature.template, centre, centre, to_template, template)
    else:
        template[:] = 0
    offset_x, offset_y = feature.last_offset_px
    cues[0] = math.tanh(axes[1] * offset_x + axes[3] * offset_y)
    cues[1] = math.tanh(LEVER_PX * prediction.turn_rad)
    cues[2] = math.tanh(to_template[0] * to_template[1] + to_template[2] * to_template[3])
    cues[4] = _normalise(patch[RECENT * _CELLS : LASTING * _CELLS], _EVENT_KNEE)
    cues[5] = _normalise(patch[LASTING * _CELLS : TEMPLATE * _CELLS], _EVENT_KNEE)
    cues[6] = _normalise(template, _PICTURE_KNEE)
    cues[7] = math.tanh(axes[0] * offset_x + axes[2] * offset_y)
    cues[12] = 2 * feature.has_frame - 1 + feature.has_colour
    cues[13] = math.log1p(feature.blur_px)
    lasting = feature.swept_px[1]
    for axis in range(2):
        u = to_memory[axis]
        v = to_memory[2 + axis]
        swept_px = lasting[0, 0] * u * u + 2 * lasting[0, 1] * u * v + lasting[1, 1] * v * v
        cues[14 + axis] = math.log1p(max(swept_px, 0)) / 2 - 1
    cues[16] = math.log1p(feature.travel_px) / 2 - 2
    cues[17] = math.log(feature.last_sigma_px + 0.1) + 0.5
    cues[18] = math.log(feature.last_error_px + 0.1) + 0.5
    cues[19] = math.tanh(feature.visible_log_odds / 4)
    cues[20] = math.tanh(feature.wrong_log_odds / 6)
    cues[21] = feature.was_placed
    cues[22] = math.log(to_template[0] ** 2 + to_template[2] ** 2)
    cues[23] = math.log(to_template[1] ** 2 + to_template[3] ** 2)


@kernel
def describe_window(
    feature: Record, prediction: Record, size: tuple[int, int], patch: Array, cues: Array
) -> None:
    """Write the network's inputs for a window. `patch` is (CHANNELS, GRID, GRID), flattened."""
    _describe_feature(feature, prediction, patch, cues)
    _draw_events(prediction, patch)
    cues[3] = _normalise(patch[: RECENT * _CELLS], _EVENT_KNEE)
    _mark_off_sensor(prediction, size[0], size[1], patch)
    cues[8] = math.hypot(prediction.move_px[0], prediction.move_px[1]) / 1.5 - 1
    cues[9] = prediction.unscaled_move_px / 1.5 - 1
    cues[10] = math.log(prediction.length_s / 0.015) / 1.5
    cues[11] = 2 * prediction.supported / (prediction.count + 1) - 1


@kernel
def describe_frame(
    feature: Record,
    pose: Record,
    picture: Array,
    exposure_us: int,
    prediction: Record,
    patch: Array,
    cues: Array,
) -> None:
    """Write a `PREDICTION` and the network's inputs, for a frame and an `ESTIMATE` of its time."""
    speed_px_s = math.hypot(pose.vx_px_s, pose.vy_px_s)
    prediction.xy[0] = pose.x
    prediction.xy[1] = pose.y
    prediction.warp[:] = pose.warp
    prediction.move_px[:] = 0
    prediction.turn_rad = 0
    prediction.length_s = 0
    prediction.heading[:] = feature.heading
    if speed_px_s > 0:
        prediction.heading[0] = pose.vx_px_s / speed_px_s
        prediction.heading[1] = pose.vy_px_s / speed_px_s
    _describe_feature(feature, prediction, patch, cues)
    shown = patch[: 4 * _CELLS]
    draw_picture(picture, pose.x, pose.y, heading_axes(prediction), shown)
    patch[len(shown) : RECENT * _CELLS] = 0
    cues[3] = _normalise(shown, _PICTURE_KNEE)
    cues[8] = math.log1p(speed_px_s * exposure_us / 1e6) - 1
    cues[9] = math.log1p(speed_px_s / 100) - 1
    cues[10] = math.log(pose.sigma_px + 0.1) + 0.5
    cues[11] = FRAME_CUE
