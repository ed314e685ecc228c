"""Machining a blank with several tools, and writing the result with a label for each triangle."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import trimesh
from manifold3d import Manifold, OpType

from mrcnn.faces.labels import MFCAD_CLASSES
from mrcnn.storage import write_text
from mrcnn_study.machining.stock import Blank, Site, block, bracket, lump, turned
from mrcnn_study.machining.tools import AT_AN_EDGE, IN_A_FACE, Draw

CLASSES = list(dict.fromkeys([*MFCAD_CLASSES, *sorted({*IN_A_FACE, *AT_AN_EDGE} - {"unknown"}), "unknown"]))
BLANKS = {block: 0.57, bracket: 0.15, turned: 0.26, lump: 0.02}
ROUND = ("through_hole", "blind_hole", "counterbore", "countersink")
ACROSS = ("rectangular_through_slot", "rectangular_through_slot", "triangular_through_slot", "rectangular_through_step")
FLOORED = ("rectangular_pocket", "rectangular_blind_slot", "rectangular_blind_step")  # may hold further features
MOST_OVERLAP = 0.3  # of the smaller of two tools' boxes, so that each feature stays what it is


def machined_part(seed: int, crossed: bool = False) -> tuple[trimesh.Trimesh, np.ndarray]:
    """A mesh, and the index into CLASSES of each of its triangles. In a `crossed` part, tools are aimed at holes."""
    rng = np.random.default_rng(seed)
    d = Draw(rng, np.zeros(2), 0, 0, segments=4 * int(rng.integers(3, 11)))
    blank = list(BLANKS)[rng.choice(len(BLANKS), p=list(BLANKS.values()))](d)
    if blank.sites:
        (_add_crossing_tools if crossed else _add_tools)(d, blank)

    # A boolean remembers the original that each triangle came from.
    added, removed = ([(label, solid.as_original()) for label, solid in each] for each in (blank.added, blank.removed))
    label_of = {solid.original_id(): label for label, solid in added + removed}
    body = Manifold.batch_boolean([blank.body, *(solid for _, solid in added)], OpType.Add)
    result = Manifold.batch_boolean([body, *(solid for _, solid in removed)], OpType.Subtract).to_mesh()
    labels = [CLASSES.index(label_of.get(original, "stock")) for original in result.run_original_id]
    vertices = result.vert_properties[:, :3]
    if d.chance(0.15):
        vertices = vertices @ trimesh.transformations.random_rotation_matrix(rng.random(3))[:3, :3]
    return trimesh.Trimesh(vertices, result.tri_verts, process=False), np.repeat(labels, np.diff(result.run_index) // 3)


def write_machined_parts(folder: Path, crossed: bool = False, **counts: int) -> Path:
    """So many parts of each split, as `<split>/<seed>.stl` beside its .seg. Parts that are there are kept."""
    write_text(folder / "classes.txt", "\n".join(CLASSES) + "\n")
    for split, count in counts.items():
        first = 10**6 * ("train", "val", "test").index(split) + 500_000 * crossed
        (folder / split).mkdir(exist_ok=True)
        for seed in range(first, first + count):
            if not (path := folder / split / f"{seed}.seg").exists():
                mesh, labels = machined_part(seed, crossed)
                mesh.export(path.with_suffix(".stl"))
                write_text(path, "\n".join(map(str, labels.tolist())) + "\n")
    return folder


def _add_tools(d: Draw, blank: Blank) -> None:
    wanted, extent = d.rng.integers(1, 7), _box(Manifold.batch_hull([blank.body, *(solid for _, solid in blank.added)]))
    taken = [_box(solid, extent) for solid in blank.reserved]
    for _ in range(2 * wanted):
        weights = np.array([site.half.min() * (1 if site.within < 0 else 12) for site in blank.sites])
        site = blank.sites[d.rng.choice(len(weights), p=weights / weights.sum())]
        # From 2 to 50 % of the part, and larger where there are few.
        size = d.uniform(10, 95) if d.chance(0.8 / wanted) else np.exp(d.uniform(np.log(2), np.log(50)))
        label, tool, is_turned = _draw_tool(Draw(d.rng, site.half, site.thickness, size, d.segments), site)
        box = _box(site.place(tool), extent)
        overlaps = [_shared(box, other) * (number != site.within) for number, other in enumerate(taken)]
        if max(overlaps, default=0) < MOST_OVERLAP and not any(overlaps[: len(blank.reserved)]):
            blank.removed.append((label, site.place(tool)))
            if label in FLOORED and not is_turned and site.within < 0:
                blank.sites += _floor_of(tool, site, len(taken))
            taken.append(box)
        if len(taken) == len(blank.reserved) + wanted:
            break


def _add_crossing_tools(d: Draw, blank: Blank) -> None:
    """A hole, and cross holes, slots or steps that cut into it from the side."""
    extent, weights = _box(blank.body), np.array([site.half.min() for site in blank.sites])
    first = blank.sites[d.rng.choice(len(weights), p=weights / weights.sum())]
    label, size = str(d.rng.choice([*ROUND, "through_hole"])), d.uniform(4, 35)
    offset = d.rng.uniform(-0.8, 0.8, 2) * (first.half - size / 2).clip(0) * first.has_edge
    hole = first.place(
        IN_A_FACE[label](replace(d, half=first.half, thickness=first.thickness, size=size)).translate((*offset, 0))
    )
    blank.removed.append((label, hole))
    target, sides = _box(hole, extent), [site for site in blank.sites if abs(site.normal @ first.normal) < 0.1]
    taken = [_box(solid, extent) for solid in blank.reserved]
    wanted = len(taken) + d.rng.integers(1, 4)
    for _ in range(12 if sides else 0):
        site = sides[d.rng.integers(len(sides))]
        draw = replace(d, half=site.half, thickness=site.thickness, size=size * d.uniform(0.15, 1.2))
        if site.has_edge and d.chance(0.6):
            tool = AT_AN_EDGE[label := str(d.rng.choice(ACROSS))](draw)
        else:
            tool = IN_A_FACE[label := str(d.rng.choice([*ROUND, "through_hole", "round_ended_slot"]))](draw)
            aim = target.mean(0) + np.ptp(target, axis=0) * d.rng.uniform(-0.3, 0.3, 3) * np.abs(first.normal)
            room = (site.half - np.abs(_box(tool)[:, :2]).max(0)).clip(0)
            tool = tool.translate((*((aim - site.centre) @ site.frame[:, :2]).clip(-0.9 * room, 0.9 * room), 0))
        box = _box(site.place(tool), extent)
        if 0 < _shared(box, target) < 0.6 and len(taken) < wanted and not any(_shared(box, other) for other in taken):
            blank.removed.append((label, site.place(tool)))
            taken.append(box)


def _draw_tool(d: Draw, site: Site) -> tuple[str, Manifold, bool]:
    """A label, its tool in the site's frame, and whether that is turned against the site's axes."""
    if site.has_edge and d.chance(0.45):
        label = str(d.rng.choice(list(AT_AN_EDGE)))
        return label, AT_AN_EDGE[label](d), False
    label = str(d.rng.choice([*IN_A_FACE, *ROUND]))
    tool = IN_A_FACE[label](d)
    turned_tool = tool.rotate((0, 0, d.uniform(0, 360)))
    room, turned_room = (site.half - np.abs(_box(each)[:, :2]).max(0) for each in (tool, turned_tool))
    if is_turned := d.chance(0.35) and bool(turned_room.min() > 0):
        tool, room = turned_tool, turned_room
    offset = d.rng.uniform(-0.93, 0.93, 2) * room * (site.has_edge or d.chance(0.5))
    return label, tool.translate((*offset, 0)), is_turned


def _floor_of(tool: Manifold, site: Site, number: int) -> list[Site]:
    """The site that a pocket leaves, if it is large enough for one."""
    low, high = _box(tool)
    middle = site.frame @ (*(low + high)[:2] / 2, low[2], 1)
    floor = Site(middle, site.x, site.normal, 0.38 * (high - low)[:2], site.thickness + low[2], within=number)
    return [floor] if min(*floor.half, floor.thickness) > 2 else []


def _box(solid: Manifold, within: np.ndarray | None = None) -> np.ndarray:
    box = np.reshape(solid.bounding_box(), (2, 3))
    return box if within is None else box.clip(*within)


def _shared(a: np.ndarray, b: np.ndarray) -> float:
    common = (np.minimum(a[1], b[1]) - np.maximum(a[0], b[0])).clip(0).prod()
    return common / max(min(np.ptp(a, axis=0).prod(), np.ptp(b, axis=0).prod()), 1e-9)
