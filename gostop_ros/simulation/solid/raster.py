"""Draw bodies from the farthest to the nearest, and find which of them a pixel shows.

A ray is d = (x, y, 1) in the camera's frame. It meets a facet with origin O and texel axes U and V
where [U V O] (u, v, 1) = z d. So (u, v, 1) / z = [U V O]⁻¹ d, a homography. Outlines are
anti-aliased by their signed distance, taken from texels to pixels by that map's Jacobian.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gostop_ros.core.kernels import Record, kernel
from gostop_ros.core.records import Array
from gostop_ros.simulation.solid.lens import NEAREST_DEPTH_M, Lens, project

f32: Any = np.float32  # keeps a kernel in single precision; to mypy its result is a float
FACET = np.dtype(
    [
        ("frame", "f8", (3, 3)),  # the columns U, V and O, in the body's frame, in metres
        ("first_texel", "i8"),
        ("width", "i8"),
        ("height", "i8"),
        ("mean_colour", "f4", 3),
    ],
    align=True,
)
BODY = np.dtype(
    [
        ("first_facet", "i8"),
        ("facet_count", "i8"),
        ("radius_m", "f8"),  # of a ball; 0 for facets
        ("gloss", "f8"),  # the brightness of a highlight
        ("gloss_sharpness", "f8"),
        ("edge_px", "f8"),  # the width of its outline's blur
        ("shadow_opacity", "f8"),  # if not 0, it only darkens what is behind it
    ],
    align=True,
)
_MAP_REACH = 1.25  # a ball's map ends this far out, in tan(half the angle from its centre)


class Stage(NamedTuple):
    """A scene as the kernels read it: B bodies, F facets, S steps and an H x W sensor."""

    bodies: Array  # (B,) BODY, the farthest first
    facets: Array  # (F,) FACET
    texels: Array  # (T, 4) blue, green, red, and the distance inside the outline
    poses: Array  # (B, S, 3, 4) rotation and translation, from the body to the camera
    lamp: Array  # (S, 3) towards the light, in the camera's frame
    rays: Array  # (2, H, W) each pixel's x and y at depth 1
    channels: Array  # (H, W) the colour that each pixel sees
    lens: Lens
    ambient: float  # the share of the light that has no direction


@kernel
def _placed(facet: Record, pose: Array) -> Array:
    """Return a facet's columns U, V and O in the camera's frame."""
    frame = np.zeros((3, 3))
    for i in range(3):
        for j in range(3):
            for k in range(3):
                frame[i, j] += pose[i, k] * facet.frame[k, j]
        frame[i, 2] += pose[i, 3]
    return frame


@kernel
def _inverted(matrix: Array) -> tuple[Array, float]:
    """Return a 3 x 3 matrix's inverse and determinant. A facet's is positive if it is in front."""
    inverse = np.empty((3, 3))
    for i in range(3):
        for j in range(3):
            inverse[j, i] = (
                matrix[(i + 1) % 3, (j + 1) % 3] * matrix[(i + 2) % 3, (j + 2) % 3]
                - matrix[(i + 1) % 3, (j + 2) % 3] * matrix[(i + 2) % 3, (j + 1) % 3]
            )
    determinant = (matrix[0] * inverse[:, 0]).sum()
    return inverse / (determinant + 1e-30), determinant


@kernel
def _bounds(stage: Stage, corners: Array, margin_px: float) -> tuple[int, int, int, int]:
    """Return the left, top, right and bottom of the pixels that (N, 3) corners may enclose."""
    height, width = stage.channels.shape
    if corners[:, 2].min() < NEAREST_DEPTH_M:
        return 0, 0, width, height
    x = np.empty(len(corners))
    y = np.empty(len(corners))
    for index, corner in enumerate(corners):
        x[index], y[index] = project(stage.lens, corner[0], corner[1], corner[2])
    margin_px += 0.06 * max(x.max() - x.min(), y.max() - y.min())  # the lens bends straight edges
    return (
        int(min(max(x.min() - margin_px, 0), width)),
        int(min(max(y.min() - margin_px, 0), height)),
        int(min(max(x.max() + margin_px + 1, 0), width)),
        int(min(max(y.max() + margin_px + 1, 0), height)),
    )


@kernel
def _cell(facet: Record, u: float, v: float) -> tuple[int, int, float, float]:
    """Return the texels above and below a point, and its offsets from the first of them."""
    u = min(max(f32(u), f32(0)), f32(facet.width - 1.001))
    v = min(max(f32(v), f32(0)), f32(facet.height - 1.001))
    above = facet.first_texel + int(v) * facet.width + int(u)
    return above, above + facet.width, u - np.floor(u), v - np.floor(v)


@kernel
def _sample(texels: Array, cell: tuple[int, int, float, float], channel: int) -> float:
    """Interpolate one channel bilinearly."""
    above, below, across, down = cell
    plane = np.uint64(channel)
    upper = texels[np.uint64(above), plane]
    lower = texels[np.uint64(below), plane]
    upper += across * (texels[np.uint64(above + 1), plane] - upper)
    lower += across * (texels[np.uint64(below + 1), plane] - lower)
    return f32(upper + down * (lower - upper))  # type: ignore[no-any-return]


@kernel
def _inside_px(
    texels: Array, facet: Record, inverse: Array, focal_px: float, u: float, v: float, depth: float
) -> float:
    """Return how far inside a facet's outline its point (u, v) is, in pixels."""
    scale = depth / focal_px
    u_by_x = scale * (inverse[0, 0] - u * inverse[2, 0])
    u_by_y = scale * (inverse[0, 1] - u * inverse[2, 1])
    v_by_x = scale * (inverse[1, 0] - v * inverse[2, 0])
    v_by_y = scale * (inverse[1, 1] - v * inverse[2, 1])
    inside_px = min(
        min(u, facet.width - 1 - u) / math.sqrt(u_by_x**2 + u_by_y**2),
        min(v, facet.height - 1 - v) / math.sqrt(v_by_x**2 + v_by_y**2),
    )
    cell = _cell(facet, u, v)
    above, below, _, _ = cell
    by_u = texels[above + 1, 3] - texels[above, 3] + 1e-3  # never without a direction
    by_v = texels[below, 3] - texels[above, 3]
    slope2 = (by_u * u_by_x + by_v * v_by_x) ** 2 + (by_u * u_by_y + by_v * v_by_y) ** 2
    texels_per_px = math.sqrt(slope2 / (by_u**2 + by_v**2 + 1e-12) + 1e-9)
    return min(inside_px, _sample(texels, cell, 3) / texels_per_px)


@kernel
def _highlight(body: Record, mirrored: Array, x: float, y: float) -> float:
    """Return the shine seen along the ray (x, y, 1). `mirrored` is the light's reflection."""
    cosine = -(mirrored[0] * x + mirrored[1] * y + mirrored[2]) / math.sqrt(x * x + y * y + 1)
    return float(body.gloss * max(1 - body.gloss_sharpness * (1 - cosine), 0) ** 2)


@kernel
def _draw_facet(
    stage: Stage, body: Record, facet: Record, step: int, pose: Array, layer: Array, box: Array
) -> None:
    """Add a facet's light and coverage to `layer`, (2, H, W), and widen `box` to hold it."""
    frame = _placed(facet, pose)
    inverse, determinant = _inverted(frame)
    if determinant <= 0 and body.facet_count > 1:
        return
    corners = np.empty((4, 3))
    for index in range(4):
        corners[index] = frame[:, 2] + frame[:, 0] * (index % 2 * (facet.width - 1))
        corners[index] += frame[:, 1] * (index // 2 * (facet.height - 1))
    left, top, right, bottom = _bounds(stage, corners, body.edge_px)
    _widen(box, left, top, right, bottom)

    normal = -inverse[2] / math.sqrt((inverse[2] ** 2).sum())
    facing = (normal * stage.lamp[step]).sum()
    shade = f32(stage.ambient + (1 - stage.ambient) * max(facing, 0))
    mirrored = 2 * facing * normal - stage.lamp[step]
    focal_px = stage.lens.focal_px
    centre = (corners[0] + corners[3]) / 2
    texels_per_px = abs(centre[2]) / focal_px * np.abs(inverse[:2, :2]).max()
    texels_per_px = max(texels_per_px, abs(centre[2]) ** 3 / (focal_px**2 * abs(determinant)))
    # A texture that is seen at a grazing angle would alias, so it fades to its mean.
    detail = f32(min(1.0, 3 / texels_per_px))
    rim = f32(2 + 2 * body.edge_px * texels_per_px)  # texels; further in, the coverage is whole
    texels = stage.texels
    matrix = inverse.astype(f32)
    for row in range(top, bottom):
        for column in range(left, right):
            x = stage.rays[0, row, column]
            y = stage.rays[1, row, column]
            depth = f32(1) / (matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2])
            u = depth * (matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2])
            v = depth * (matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2])
            inside = min(u, f32(facet.width - 1) - u, v, f32(facet.height - 1) - v)
            if not (depth > 0 and inside > -rim):
                continue
            cell = _cell(facet, u, v)
            inside = min(inside, texels[np.uint64(cell[0]), 3])
            coverage = f32(inside > 0)
            if abs(inside) < rim:
                inside_px = _inside_px(texels, facet, inverse, focal_px, u, v, depth)
                coverage = f32(min(max(0.5 + inside_px / body.edge_px, 0), 1))
            if coverage > 0:
                channel = stage.channels[row, column]
                mean = facet.mean_colour[channel]
                light = shade * (mean + detail * (_sample(texels, cell, channel) - mean))
                if body.gloss:
                    light += f32(_highlight(body, mirrored, x, y))
                layer[0, row, column] += coverage * light
                layer[1, row, column] += coverage


@kernel
def _meet_ball(centre: Array, radius_m: float, x: float, y: float) -> tuple[float, float]:
    """Return the depth at which a ray meets a ball, and how far inside its outline, in radians."""
    length2 = x * x + y * y + 1
    closest = (centre[0] * x + centre[1] * y + centre[2]) / length2
    miss2 = centre[0] ** 2 + centre[1] ** 2 + centre[2] ** 2 - closest**2 * length2
    depth = closest - math.sqrt(max(radius_m**2 - miss2, 0) / length2)
    return depth, (radius_m - math.sqrt(max(miss2, 0))) / max(closest, NEAREST_DEPTH_M)


@kernel
def _draw_ball(
    stage: Stage, body: Record, facet: Record, step: int, pose: Array, layer: Array, box: Array
) -> None:
    """Like `_draw_facet`, for a ball."""
    centre = pose[:, 3].copy()
    corners = np.empty((8, 3))
    for index in range(8):
        for axis in range(3):
            corners[index, axis] = centre[axis] + body.radius_m * ((index >> axis & 1) * 2 - 1)
    left, top, right, bottom = _bounds(stage, corners, body.edge_px)
    _widen(box, left, top, right, bottom)
    lamp = stage.lamp[step]
    normal = np.empty(3)
    mirrored = np.empty(3)
    for row in range(top, bottom):
        for column in range(left, right):
            x = stage.rays[0, row, column]
            y = stage.rays[1, row, column]
            depth, inside_rad = _meet_ball(centre, body.radius_m, x, y)
            coverage = min(0.5 + inside_rad * stage.lens.focal_px / body.edge_px, 1)
            if coverage <= 0:
                continue
            normal[0] = (depth * x - centre[0]) / body.radius_m
            normal[1] = (depth * y - centre[1]) / body.radius_m
            normal[2] = (depth - centre[2]) / body.radius_m
            own_x = 0.0
            own_y = 0.0
            own_z = 0.0
            facing = 0.0
            for axis in range(3):
                own_x += pose[axis, 0] * normal[axis]
                own_y += pose[axis, 1] * normal[axis]
                own_z += pose[axis, 2] * normal[axis]
                facing += lamp[axis] * normal[axis]
            for axis in range(3):
                mirrored[axis] = 2 * facing * normal[axis] - lamp[axis]
            scale = facet.width / (2 * _MAP_REACH * max(1 - own_z, 1e-3))
            cell = _cell(facet, facet.width / 2 + scale * own_x, facet.width / 2 + scale * own_y)
            light = _sample(stage.texels, cell, stage.channels[row, column])
            light *= stage.ambient + (1 - stage.ambient) * max(facing, 0)
            layer[0, row, column] += coverage * (light + _highlight(body, mirrored, x, y))
            layer[1, row, column] += coverage


@kernel
def _widen(box: Array, left: int, top: int, right: int, bottom: int) -> None:
    box[0] = min(box[0], left)
    box[1] = min(box[1], top)
    box[2] = max(box[2], right)
    box[3] = max(box[3], bottom)


@kernel
def draw(stage: Stage, step: int, image: Array, layer: Array) -> None:
    """Draw every body over `image`, (H, W). `layer` is (2, H, W) of zeros, and is left so.

    A body's facets are summed before it is blended in, so that its seams let no background through.
    """
    for index, body in enumerate(stage.bodies):
        box = np.array([image.shape[1], image.shape[0], 0, 0])
        pose = stage.poses[index, step]
        for facet in stage.facets[body.first_facet : body.first_facet + body.facet_count]:
            if body.radius_m:
                _draw_ball(stage, body, facet, step, pose, layer, box)
            else:
                _draw_facet(stage, body, facet, step, pose, layer, box)
        opacity = f32(body.shadow_opacity or 1)
        emitting = f32(body.shadow_opacity == 0)
        for row in range(box[1], box[3]):
            light = layer[0, row, box[0] : box[2]]
            coverage = layer[1, row, box[0] : box[2]]
            under = image[row, box[0] : box[2]]
            for i in range(len(under)):
                covered = max(coverage[i], f32(1))
                hidden = opacity * coverage[i] / covered
                under[i] += emitting * light[i] / covered - hidden * under[i]
                light[i] = 0
                coverage[i] = 0


HIT = np.dtype([("body", "i8"), ("depth_m", "f8"), ("normal", "f8", 3)], align=True)


@kernel
def _hit_ball(
    stage: Stage, index: int, pose: Array, rays: Array, reach_px: float, hits: Array
) -> None:
    centre = pose[:, 3].copy()
    radius_m = stage.bodies[index].radius_m
    for i, ray in enumerate(rays):
        depth, inside_rad = _meet_ball(centre, radius_m, ray[0], ray[1])
        if inside_rad * stage.lens.focal_px > -reach_px:
            hits[i].body = index
            hits[i].depth_m = depth
            hits[i].normal[:] = (depth * ray - centre) / radius_m


@kernel
def nearest_hits(stage: Stage, step: int, rays: Array, reach_px: float, hits: Array) -> None:
    """Write a `HIT` for each of (N, 3) rays: the nearest body that comes within `reach_px` of it.

    The normal is in the camera's frame. The body is -1 where there is none.
    """
    for hit in hits:
        hit.body = -1
    for index, body in enumerate(stage.bodies):
        if body.shadow_opacity:
            continue
        pose = stage.poses[index, step]
        if body.radius_m:
            _hit_ball(stage, index, pose, rays, reach_px, hits)
            continue
        best_px = np.full(len(rays), -reach_px)
        for facet in stage.facets[body.first_facet : body.first_facet + body.facet_count]:
            inverse, determinant = _inverted(_placed(facet, pose))
            if determinant <= 0 and body.facet_count > 1:
                continue
            for i, ray in enumerate(rays):
                depth = 1 / (inverse[2, 0] * ray[0] + inverse[2, 1] * ray[1] + inverse[2, 2])
                u = depth * (inverse[0, 0] * ray[0] + inverse[0, 1] * ray[1] + inverse[0, 2])
                v = depth * (inverse[1, 0] * ray[0] + inverse[1, 1] * ray[1] + inverse[1, 2])
                inside_px = _inside_px(
                    stage.texels, facet, inverse, stage.lens.focal_px, u, v, depth
                )
                if depth > 0 and inside_px > best_px[i]:
                    best_px[i] = inside_px
                    hits[i].body = index
                    hits[i].depth_m = depth
                    hits[i].normal[:] = -inverse[2] / math.sqrt((inverse[2] ** 2).sum())
