"""The shapes of bodies, as textured facets in the body's own frame.

Sizes are in texels. A scene gives each body the size of its texel in metres.
"""

from dataclasses import dataclass, field

import cv2
import numpy as np

from gostop_ros.core.records import Array
from gostop_ros.simulation.motion import log_uniform
from gostop_ros.simulation.solid.materials import Materials

_MASK_SCALE = 4  # outlines are drawn this much finer than the texture
_MARGIN = 3  # texels around a cut-out
_INSIDE = 1e3


@dataclass(frozen=True)
class Facet:
    """A flat, textured rectangle. Its front is the side from which u x v points away.

    Attributes:
        origin: (3,) the rectangle's corner.
        u: (3,) one texel along the texture's rows.
        v: (3,) one texel down its columns.
        colour: (height, width, 3) reflectance. The rectangle spans width - 1 by height - 1 texels.
        inside: (height, width) each texel's distance inside a cut-out's outline, negative outside.
            None keeps the whole rectangle.
    """

    origin: Array
    u: Array
    v: Array
    colour: Array
    inside: Array | None = None

    def texels(self) -> Array:
        """Return the colour and the distance inside the outline, as (height * width, 4)."""
        inside = np.full(self.colour.shape[:2], _INSIDE) if self.inside is None else self.inside
        return np.dstack([self.colour, inside]).astype(np.float32).reshape(-1, 4)


@dataclass(frozen=True)
class Shape:
    """A convex solid, a flat cut-out or a ball.

    Attributes:
        facets: Its faces. A ball has one, whose texture is a stereographic map of it.
        tips: (N, 3) the corners of its outline.
        radius: That of a ball, and otherwise 0.
    """

    facets: list[Facet]
    tips: Array = field(default_factory=lambda: np.empty((0, 3)))
    radius: float = 0.0


def _rectangle(origin: Array, across: Array, down: Array, colour: Array) -> Facet:
    height, width = colour.shape[:2]
    return Facet(origin, across / (width - 1), down / (height - 1), colour)


def sheet(colour: Array, inside: Array | None = None, tips_xy: Array | None = None) -> Shape:
    """Return a flat shape in the xy plane, centred on the origin. `tips_xy` are in its texture."""
    height, width = colour.shape[:2]
    origin = np.array([1 - width, 1 - height, 0]) / 2
    facet = Facet(origin, np.array([1.0, 0, 0]), np.array([0, 1.0, 0]), colour, inside)
    if tips_xy is None:
        return Shape([facet])
    return Shape([facet], np.pad(tips_xy, ((0, 0), (0, 1))) + origin)


def _distance_inside(polygons: list[Array], holes: list[Array], side: int) -> Array:
    """Return the signed distance, in texels, to the outline of polygons less their holes."""
    mask = np.zeros((_MASK_SCALE * side, _MASK_SCALE * side), np.uint8)
    for shade, outlines in ((1, polygons), (0, holes)):
        for outline in outlines:
            fine = np.rint((outline + 0.5) * _MASK_SCALE - 0.5).astype(np.int32)
            cv2.fillPoly(mask, [fine], (shade,))
    inward = cv2.distanceTransform(mask, cv2.DIST_L2, 5)
    outward = cv2.distanceTransform(1 - mask, cv2.DIST_L2, 5)
    signed = np.clip(inward - outward, -_INSIDE, _INSIDE) / _MASK_SCALE
    return np.asarray(cv2.resize(signed, (side, side), interpolation=cv2.INTER_AREA))


def _turned(xy: Array, angle: float) -> Array:
    cos = np.cos(angle)
    sin = np.sin(angle)
    return np.asarray(xy @ np.array([[cos, sin], [-sin, cos]]))


def _polygon(rng: np.random.Generator, radius: float, corners: int, roughness: float) -> Array:
    bearings = 2 * np.pi * (np.arange(corners) + rng.uniform(-0.3, 0.3, corners)) / corners
    radii = radius * (1 - roughness * rng.random(corners))
    outline = radii[:, None] * np.column_stack([np.cos(bearings), np.sin(bearings)])
    return _turned(outline, rng.uniform(0, 2 * np.pi))


def _inset(rng: np.random.Generator, outline: Array) -> Array:
    """Return a polygon's corners as a person picks them: on the tip, or up to 4 texels inside."""
    inward = outline.mean(axis=0) - outline
    inward /= np.linalg.norm(inward, axis=1, keepdims=True) + 1e-9
    return np.asarray(outline + inward * np.maximum(rng.uniform(-1.5, 4, (len(outline), 1)), 0))


def cut_out(rng: np.random.Generator, materials: Materials, radius: float) -> Shape:
    """Return a flat part made of polygons and thin bars, which may have holes."""
    side = 2 * (round(radius) + _MARGIN) + 1
    polygons = []
    for _ in range(rng.integers(1, 5)):
        if rng.random() < 0.5:
            polygons.append(
                _polygon(rng, radius * rng.uniform(0.4, 1), int(rng.integers(3, 8)), 0.5)
            )
        else:
            half_width = min(log_uniform(rng, 1, 7), radius / 4)
            bar = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * (0.7 * radius, half_width)
            shift = rng.uniform(-0.18, 0.18, 2) * radius
            polygons.append(_turned(bar, rng.uniform(0, np.pi)) + shift)
    holes = [
        _polygon(rng, radius * rng.uniform(0.08, 0.3), rng.choice([4, 14]), 0.05)
        + rng.uniform(-0.4, 0.4, 2) * radius
        for _ in range(rng.poisson(0.6))
    ]
    centre = side // 2
    inside = _distance_inside([p + centre for p in polygons], [h + centre for h in holes], side)
    tips = np.concatenate([_inset(rng, polygon) for polygon in polygons]) + centre
    return sheet(materials.any(side, side, plain_chance=0.65), inside, tips)


def rotor(rng: np.random.Generator, materials: Materials, radius: float) -> Shape:
    """Return a wheel of blades that look alike, with gaps between them."""
    side = 2 * (round(radius) + _MARGIN) + 1
    centre = side // 2
    blade_count = int(rng.integers(2, 11))
    spread = min(rng.uniform(0.25, 0.85) * 2 * np.pi / blade_count, 1.2)
    outer = [(1, 0), *((rng.uniform(0.55, 1), spread * s) for s in (0.5, 1)[rng.integers(2) :])]
    root = [(0.0, 0.0)] if rng.random() < 0.6 else [(0.15, spread), (0.15, 0)]
    blade = np.array([(r * np.cos(a), r * np.sin(a)) for r, a in (*outer, *root)]) * radius
    spot = blade.mean(axis=0) * rng.uniform(0.8, 1.4)
    spot_radius = round(log_uniform(rng, 1.2, 4)) * rng.integers(2)
    spot_colour = materials.colour()
    paints = [materials.colour() for _ in range(rng.integers(1, 5))]
    fold = rng.uniform(0.5, 1.3)

    colour: Array = np.empty((side, side, 3), np.float32)
    y, x = np.indices((side, side)) - centre
    phase = (np.arctan2(y, x) + (2 * np.pi / blade_count - spread) / 2) * blade_count / (2 * np.pi)
    colour[:] = np.array(paints)[np.floor(phase).astype(int) % blade_count % len(paints)]
    colour[phase % 1 > rng.uniform(0.3, 0.7)] *= fold
    if rng.random() < 0.25:
        colour = materials.any(side, side, plain_chance=0.5)
    angles = 2 * np.pi * np.arange(blade_count) / blade_count
    blades = [_turned(blade, angle) + centre for angle in angles]
    for angle in angles if spot_radius else ():
        at = np.rint(_turned(spot, angle) + centre).astype(int).tolist()
        cv2.circle(colour, at, int(spot_radius), spot_colour.tolist(), -1)
    hub_radius = radius * rng.uniform(0.06, 0.2)
    cv2.circle(colour, (centre, centre), round(hub_radius), materials.colour().tolist(), -1)
    hub = _polygon(rng, hub_radius, 16, 0) + centre
    tips = np.concatenate([_inset(rng, outline)[: len(outer)] for outline in blades])
    colour = cv2.GaussianBlur(colour, (0, 0), 0.5)
    return sheet(colour, _distance_inside([*blades, hub], [], side), tips)


def box(rng: np.random.Generator, materials: Materials, half: Array, plain_chance: float) -> Shape:
    """Return a cuboid of three half sizes, whose faces are cut from one texture."""
    side = round(2 * half.max()) + 12
    skin = materials.any(side, side, plain_chance)
    facets = []
    for axis in range(3):
        for sign in (-1, 1):
            outward = sign * np.eye(3)[axis]
            across = np.eye(3)[(axis + 1) % 3]
            down = np.cross(across, outward)
            across = across * 2 * half
            down = down * 2 * half
            width = round(float(np.abs(across).sum())) + 2
            height = round(float(np.abs(down).sum())) + 2
            left = rng.integers(side - width)
            top = rng.integers(side - height)
            colour = skin[top : top + height, left : left + width]
            facets.append(_rectangle(outward * half - (across + down) / 2, across, down, colour))
    return Shape(facets, (2 * np.array(list(np.ndindex(2, 2, 2))) - 1) * half * 0.99)


def rod(materials: Materials, radius: float, half_length: float, plain_chance: float) -> Shape:
    """Return a cylinder along y, as a prism of many sides with two caps."""
    sides = 8 if radius < 8 else 16
    width = max(round(2 * np.pi * radius / sides), 2)
    skin = materials.any(sides * width + 1, round(2 * half_length) + 2, plain_chance)
    bearings = 2 * np.pi * np.arange(sides + 1) / sides
    rim = radius * np.column_stack([np.sin(bearings), 0 * bearings, -np.cos(bearings)])
    axis = np.array([0, half_length, 0])
    facets = [
        _rectangle(
            rim[index] - axis,
            rim[index + 1] - rim[index],
            2 * axis,
            skin[:, index * width : (index + 1) * width + 1],
        )
        for index in range(sides)
    ]
    cap_side = 2 * round(radius) + 3
    y, x = np.indices((cap_side, cap_side)) - cap_side // 2
    inside = radius - np.hypot(x, y)
    cap = np.broadcast_to(skin.mean(axis=(0, 1)), (cap_side, cap_side, 3))
    for sign in (-1, 1):
        u = np.array([1.0, 0, 0])
        v = np.array([0, 0, float(sign)])
        facets.append(Facet(sign * axis - (u + v) * (cap_side // 2), u, v, cap, inside))
    return Shape(facets)


def ball(materials: Materials, radius: float) -> Shape:
    """Return a sphere. Its map is centred on the point that faces -z."""
    side = round(5 * radius)
    return Shape(sheet(materials.any(side, side, plain_chance=0.55)).facets, radius=radius)
