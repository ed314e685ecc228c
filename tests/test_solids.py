"""What `solid=True` fills: the solid that a flawed mesh was meant to be."""

import numpy as np
import pytest
import trimesh
from oracles import box, sealed, soup, winding_numbers
from scipy.spatial.transform import Rotation

import mrcnn
from mrcnn.voxels.fill import FILLS


def dense(triangles, coarse=8, fine=4, **settings):
    return mrcnn.voxelize(soup(triangles), coarse, fine, **settings).to_dense()


def tilted(triangles, seed):
    return triangles @ Rotation.random(random_state=seed).as_matrix() if seed else triangles


def flipped(triangles, which):
    triangles = triangles.copy()
    triangles[which] = triangles[which, ::-1]
    return triangles


def with_t_junction(triangles, face):
    """One face is halved, and its neighbour across the halved edge is not."""
    a, b, c = triangles[face]
    middle = 0.37 * a + 0.63 * b
    return np.concatenate([np.delete(triangles, face, 0), [[a, middle, c], [middle, b, c]]])


def two_sided(triangles):
    return np.concatenate([triangles, triangles[:, ::-1]])


OUTER, CAVITY = box(0, 10), box(3, 7, flipped=True)
MIXED = np.concatenate([OUTER[::2], OUTER[1::2, ::-1]])
NEEDLE = np.array([[[0, 0, 0], [1, 1, 1], [2, 2, 2]]])
PLATES = [
    box(np.eye(3)[axis] * side * 9 + 0.01 * axis, 10 - np.eye(3)[axis] * (1 - side) * 9 - 0.01 * axis)
    for axis in range(3)
    for side in (0, 1)
]


@pytest.mark.parametrize(
    "bodies",
    [
        [OUTER, CAVITY],
        [OUTER[:, ::-1], CAVITY[:, ::-1]],
        [OUTER, CAVITY, NEEDLE],
        [OUTER, CAVITY, box([10, 0, 0], [11, 10, 10])],
        [OUTER, CAVITY, box(-1, 1, flipped=True)],
        [OUTER, CAVITY, box([10, 0, 0], [11, 10, 10]), box([-1, 0, 0], [0, 10, 10])],
        PLATES,
    ],
    ids=["hollow", "all flipped", "stray needle", "touching body", "flipped neighbour", "clamped", "six plates"],
)
@pytest.mark.parametrize("fill", FILLS)
def test_closed_meshes_keep_their_voids(bodies, fill):
    cells = dense(np.concatenate(bodies), fill=fill)
    assert not cells[15, 16, 16] and cells[15, 16, 29 if bodies is PLATES else 26]


BALL = np.array(trimesh.creation.icosphere(3).triangles)


@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize(
    "bodies",
    [
        [OUTER[:, ::-1]],
        [MIXED],
        [two_sided(OUTER)],
        [two_sided(OUTER), two_sided(CAVITY)],
        [two_sided(OUTER), box(11, 14)],
        [OUTER, OUTER * [-1, 1, 1] + [10, 0, 0]],  # the other side, with other diagonals
        [OUTER, CAVITY[:, ::-1]],
        [OUTER, box(5, 15)],
        [OUTER, box(5, 15, flipped=True)],
        [OUTER, box([3, 3, 3], [7, 7, 12], flipped=True)],
        [BALL * 5, BALL[:, ::-1] * 3 + 1.5],
        [OUTER, OUTER, box(11, 14)],
    ],
)
def test_two_sided_inverted_and_overlapping_bodies_are_filled(bodies, fill):
    triangles = np.concatenate(bodies)
    assert np.array_equal(dense(triangles, fill=fill), sealed(dense(triangles, solid=False)))


@pytest.mark.parametrize("bodies", [[OUTER[1:]], [MIXED, CAVITY], [OUTER, BALL[1:, ::-1] * 2 + 5], [OUTER, CAVITY] * 2])
def test_the_studys_rule_fills_just_what_a_flawed_mesh_seals(bodies):
    triangles = np.concatenate(bodies)
    assert np.array_equal(dense(triangles, fill="sealed"), sealed(dense(triangles, solid=False)))


def test_random_triangles_fill_like_a_flood_from_outside():
    filled = 0
    for seed in range(30):
        triangles = np.random.default_rng(seed).random((25, 3, 3))
        surface, solid = dense(triangles, 12, 4, solid=False), mrcnn.voxelize(soup(triangles), 12, 4, fill="sealed")
        assert np.array_equal(solid.to_dense(), sealed(surface))
        assert solid.inner_cells == (solid.to_dense() & ~surface).sum()
        filled += solid.inner_cells
    assert filled > 100


HOLLOW = {"box": np.concatenate([OUTER, CAVITY]), "ball": np.concatenate([BALL[:, ::-1] * 0.6 + 0.1, BALL])}
FLAWS = {
    "flipped face": flipped,
    "T-junction": with_t_junction,
    "missing face": lambda triangles, face: np.delete(triangles, face, 0),
    "repeated face": lambda triangles, face: np.concatenate([triangles, triangles[[face]]]),
    "stored twice": lambda triangles, face: np.concatenate([triangles, np.roll(triangles, face, axis=1)]),
    "all wound backwards, and one not": lambda triangles, face: flipped(triangles[:, ::-1], face),
}


@pytest.mark.parametrize("flaw", FLAWS)
@pytest.mark.parametrize("body", HOLLOW)
def test_one_flaw_anywhere_changes_neither_the_solid_nor_its_void(body, flaw):
    for face in range(0, len(HOLLOW[body]), len(HOLLOW[body]) // 24):
        triangles = tilted(HOLLOW[body], face % 3)
        expected = dense(triangles)
        assert not expected[16, 16, 16] and (expected & ~dense(triangles, solid=False)).any()
        assert (dense(FLAWS[flaw](triangles, face)) != expected).sum() <= 1, face  # a new vertex is rounded


CYLINDER = np.array(trimesh.creation.cylinder(1, 4, sections=12).triangles)
TORUS = np.array(trimesh.creation.torus(1, 0.45, 24, 12).triangles)


@pytest.mark.parametrize(
    "stored", [lambda t: t, two_sided, lambda t: np.concatenate([t, t]), lambda t: flipped(t, slice(0, None, 3))]
)
@pytest.mark.parametrize(
    "triangles", [OUTER, box(0, [10, 2, 3]), CYLINDER, TORUS], ids=["cube", "bar", "cylinder", "torus"]
)
def test_a_missing_triangle_leaves_the_whole_solid(triangles, stored):
    for face in range(0, len(triangles), len(triangles) // 12):
        assert np.array_equal(dense(stored(np.delete(triangles, face, 0))), dense(triangles)), face


def test_holes_that_touch_or_run_the_whole_length_are_closed():
    touching = next(i for i in range(12) if len(np.unique(np.concatenate(OUTER[[0, i]]), axis=0)) == 5)
    assert dense(np.delete(OUTER, [0, touching], 0)).all()
    on_one_side = np.all(np.abs(np.arctan2(CYLINDER[..., 1], CYLINDER[..., 0]) - 0.26) < 0.3, axis=1)
    on_one_side &= np.ptp(CYLINDER[..., 2], axis=1) > 0
    assert on_one_side.sum() == 2 and np.array_equal(dense(CYLINDER[~on_one_side]), dense(CYLINDER))


@pytest.mark.parametrize("seed", range(4))
def test_a_scan_with_holes_fills_as_its_winding_numbers_say(seed):
    rng = np.random.default_rng(seed)
    triangles = [BALL * (1 + 0.25 * np.sin(4 * BALL[..., [1, 2, 0]])), TORUS][seed % 2]
    for centre in triangles[rng.integers(len(triangles), size=3), 0]:
        triangles = triangles[np.linalg.norm(triangles.mean(1) - centre, axis=1) > 0.33]
    voxels, surface = mrcnn.voxelize(soup(triangles), 6, 4), dense(triangles, 6, 4, solid=False)
    centres = voxels.origin + (np.indices(surface.shape).reshape(3, -1).T + 0.5) * voxels.pitch
    numbers = winding_numbers(triangles, centres).reshape(surface.shape)
    cells = voxels.to_dense()
    assert cells[numbers > 0.65].all() and not cells[(numbers < 0.1) & ~surface].any()
    assert dense(triangles, 6, 4, fill="sealed").sum() < 0.8 * cells.sum()


def without_top(triangles):
    return triangles[triangles[..., 2].min(1) < triangles[..., 2].max()]


FINE_BOX = np.array(soup(OUTER).subdivide().subdivide().triangles)
SHEET = FINE_BOX[FINE_BOX[..., 2].max(1) == 0]
OPEN = {
    "sheet": SHEET,
    "sheet with a hole": SHEET[np.linalg.norm(SHEET.mean(1) - [5, 5, 0], axis=1) > 2],
    "one triangle": OUTER[:1],
    "bowl": BALL[BALL[..., 2].mean(1) < 0],
    "deep bowl": BALL[BALL[..., 2].mean(1) < 0.4],
    "bowl with a drain": BALL[np.abs(BALL[..., 2].mean(1) + 0.47) < 0.47],
    "no lid": without_top(OUTER),
    "tray": without_top(box(0, [10, 8, 2])),
    "tall, no lid": without_top(box(0, [2, 3, 10])),
    "cup": without_top(CYLINDER),
    "tube": -without_top(-without_top(CYLINDER)),
}


@pytest.mark.parametrize("name", OPEN)
@pytest.mark.parametrize("stored", [lambda t: t, two_sided])
def test_what_is_meant_to_be_open_stays_thin(name, stored):
    for seed in range(3):
        triangles = stored(tilted(OPEN[name], seed))
        assert np.array_equal(dense(triangles), sealed(dense(triangles, solid=False)))
        assert mrcnn.voxelize(soup(triangles), 8, 4).inner_cells < 5


def test_each_body_is_judged_by_itself():
    bowl = OPEN["bowl"] * 5 + [17, 5, 5]
    whole, flawed = np.concatenate([OUTER, CAVITY, bowl]), np.concatenate([OUTER[1:], CAVITY, bowl])
    cells = dense(flawed, 11, 4)
    assert np.array_equal(cells, dense(whole, 11, 4))
    assert cells[3, 22, 22] and not cells[10, 22, 22] and not cells[34, 22, 18]


def test_faces_that_were_meshed_apart_keep_the_void():
    """As from IGES: each face has its own vertices, and they do not quite meet."""
    noise = np.random.default_rng(0).normal(0, 0.002, HOLLOW["box"].shape)
    cells = dense(HOLLOW["box"] + noise)
    assert not cells[16, 16, 16] and cells[4, 16, 16]


def revolved(profile, sections, phase=0.0):
    mesh = trimesh.creation.revolve(np.array(profile, float), sections=sections)
    return np.array(mesh.triangles) @ Rotation.from_euler("z", phase).as_matrix()


def half_ball(sections, rings, sign):
    angles = np.linspace(0, np.pi / 2, rings)
    return revolved(np.column_stack([np.cos(angles).round(12), sign * np.sin(angles)])[::sign], sections, phase=sign)


UNWELDED = {
    "halves": np.concatenate([half_ball(40, 12, 1), half_ball(29, 9, -1)]),
    "halves, one flipped": np.concatenate([half_ball(40, 12, 1), half_ball(29, 9, -1)[:, ::-1]]),
    "halves, a little apart": np.concatenate([half_ball(150, 40, 1) + [0, 0, 0.02], half_ball(29, 9, -1)]),
    "every face apart": BALL + np.random.default_rng(0).normal(0, 0.001, BALL.shape),
    "T-junctions": np.concatenate(
        [soup(BALL[BALL[..., 2].mean(1) > 0]).subdivide().triangles, BALL[BALL[..., 2].mean(1) <= 0]]
    ),
}


@pytest.mark.parametrize("stored", [lambda t: t, two_sided])
@pytest.mark.parametrize(
    "at", [(1, 0, 0), (-0.6, 0.78, 0.15), (0, 0, 1)], ids=["on the seam", "off centre", "beside it"]
)
@pytest.mark.parametrize("name", UNWELDED)
def test_a_hole_in_patches_that_share_no_vertices_is_closed(name, at, stored):
    whole = UNWELDED[name]
    holed = whole[np.linalg.norm(whole.mean(1) - at, axis=1) > 0.35]
    for seed in range(3):
        frame = {"pitch": 0.05, "bounds": [[-1.1] * 3, [1.1] * 3], "coarse": None, "fine": None}
        expected, cells = dense(tilted(whole, seed), **frame), dense(stored(tilted(holed, seed)), **frame)
        assert expected.sum() > 4 / 3 * np.pi / 0.05**3
        assert (cells != expected).sum() < 0.01 * expected.sum(), seed


@pytest.mark.parametrize("name", UNWELDED)
def test_a_bowl_of_such_patches_stays_thin(name):
    bowl = UNWELDED[name][UNWELDED[name][..., 0].mean(1) < 0.2]
    assert mrcnn.voxelize(soup(bowl), 8, 4).inner_cells < 5


def test_a_t_junction_on_the_rim_of_a_hole():
    for face in range(12):
        split = with_t_junction(OUTER, face)
        assert dense(split[:-1]).all() and dense(np.delete(split, -2, 0)).all(), face


def test_a_bore_that_was_meshed_apart_from_its_plate_gets_no_lids():
    plate = revolved([(1, 0), (5, 0), (5, 2), (1, 2)], 32)
    for seed in range(3):
        welded, apart = (np.concatenate([plate, revolved([(1, 2), (1, 0)], *bore)]) for bore in ([32], [21, 0.1]))
        assert (dense(tilted(apart, seed), 16) != dense(tilted(welded, seed), 16)).sum() < 40


@pytest.mark.parametrize("copies", [1, 2])
def test_a_ragged_hole_in_a_mesh_far_finer_than_the_grid(copies):
    rng, ball = np.random.default_rng(0), trimesh.creation.icosphere(6)
    triangles = (ball.vertices + rng.normal(0, 0.003, ball.vertices.shape))[ball.faces]
    holed = triangles[np.linalg.norm(triangles.mean(1) - [0, 0.6, 0.8], axis=1) > rng.uniform(0.3, 0.4, len(triangles))]
    assert dense(np.concatenate([holed * (1 + copy / 100) for copy in range(copies)]))[16, 16, 16]


@pytest.mark.parametrize(("wall", "caps"), [(16, 12), (64, 12), (12, 40), (24, 17)])
@pytest.mark.parametrize("coarse", [8, 32, 64])
def test_faces_that_were_meshed_to_other_chords_close_on_any_grid(wall, caps, coarse):
    rings = [([(0, 0), (1, 0)], caps), ([(1, 0), (1, 2)], wall), ([(1, 2), (0, 2)], caps)]
    cylinder = np.concatenate([revolved(profile, sections, sections / 7) for profile, sections in rings])
    for seed in range(3):
        low, high = mrcnn.voxelize(soup(tilted(cylinder, seed)), coarse, 4).volume_bounds
        assert low < wall * np.sin(2 * np.pi / wall) < high, seed


def test_slats_stay_apart():
    slats = np.concatenate([SHEET * [1, 0.1, 1] + [0, 1.2 * i, 0] for i in range(4)])
    assert np.array_equal(dense(slats, 32), dense(slats, 32, solid=False))


def test_a_box_with_no_lid_stays_thin_beside_a_body_with_seams():
    body = np.concatenate([soup(box(0, 3)[:6]).subdivide().triangles, box(0, 3)[6:]])
    for place in ([3, 1, 2], [3, 0, 2], [1, 3, 2], [-1, 1, 2], [1, -1, 2]):
        beside = without_top(box(0, 1)) + place
        assert np.array_equal(dense(np.concatenate([body, beside]), 32), dense(np.concatenate([box(0, 3), beside]), 32))
