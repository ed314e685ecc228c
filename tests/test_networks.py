import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import mrcnn
from mrcnn.batches import Resident
from mrcnn.device import mixed_precision
from mrcnn.gradcam import GradCAM, RefinedGradCAM, find_feature_layer, gradcam
from mrcnn.layers import AveragePool, Fold, MaxPool
from mrcnn.recipe import ARCHITECTURES
from mrcnn.selection import rank, select
from mrcnn.shapes.parts import make_part

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def few_parts(coarse, fine):
    shapes = [make_part(name, np.random.default_rng(0)) for name in ("large_hole", "small_slots", "large_pocket")]
    return mrcnn.VoxelDataset.from_voxels([mrcnn.voxelize(s, coarse, fine) for s in shapes], ["a", "b", "c"])


def refined_cells(resident, i):
    return resident.refined_cells(i).tolist()


def plain_eta(fine, bits):
    block = torch.tensor(bits, dtype=torch.float64).view(1, 1, *(fine.fine,) * 3)
    pooled = F.max_pool3d(fine.convolution(block).relu(), 2, ceil_mode=True)
    return fine.output(fine.hidden(pooled.flatten()).relu())


def algorithm_1(network, data, chosen):
    """One block at a time, with the gradient carried between the networks by hand."""
    c = data.coarse
    grids = torch.tensor(np.array([voxels.coarse_grid for voxels, _ in data]), dtype=torch.float64)
    grids, etas = grids[:, None].repeat(1, network.channels, 1), {}
    for i, (voxels, _) in enumerate(data):
        for cell in chosen[i]:
            etas[i, cell] = plain_eta(network.fine, voxels.fine_blocks[voxels.prefix_sum[cell]])
            grids[i, :, cell] = etas[i, cell].detach()
    logits = network.coarse(grids.requires_grad_().view(len(data), -1, c, c, c))
    F.cross_entropy(logits, torch.tensor(data.labels)).backward()
    for (i, cell), eta in etas.items():
        eta.backward(grids.grad[i, :, cell])  # equation 1; accumulating over the cells is equation 2
    return logits


@pytest.mark.parametrize(("coarse", "fine", "channels"), [(8, 4, 1), (5, 3, 2), (4, 2, 1), (4, 8, 3)])
@pytest.mark.parametrize("path", ["resident", "padded", "collated"])
def test_every_fast_path_equals_algorithm_1(coarse, fine, channels, path):
    data = few_parts(coarse, fine)
    fast = mrcnn.MRCNN(coarse, fine, 3, mrcnn.Architecture(channels=channels)).double().eval()
    plain = copy.deepcopy(fast)
    if path == "collated":
        batch, chosen = mrcnn.collate(list(data))[0], [np.flatnonzero(v.boundary) for v, _ in data]
    else:
        resident = Resident(data, 0.4, CPU)
        select(resident, None)
        if path == "padded":
            resident.pad_to_fit(np.array([[0, 1, 2, 0]]))
        batch = resident.batch(torch.arange(3))
        assert (len(batch.cells) > resident.quota.sum()) == (path == "padded")
        chosen = [refined_cells(resident, i) for i in range(3)]
    logits = fast(batch)
    F.cross_entropy(logits, torch.tensor(data.labels)).backward()
    torch.testing.assert_close(logits, algorithm_1(plain, data, chosen))
    for found, expected in zip(fast.parameters(), plain.parameters(), strict=True):
        assert expected.grad.abs().max() > 0
        torch.testing.assert_close(found.grad, expected.grad, rtol=1e-7, atol=1e-13)


def test_gradients_through_the_embedding_pass_gradcheck():
    batch, _ = mrcnn.collate(list(few_parts(4, 4)))
    network = mrcnn.MRCNN(4, 4, 3, mrcnn.Architecture((4, 4), "avg", hidden=8, fine_width=3)).double().eval()
    weights = {name: value for name, value in network.named_parameters() if name.startswith("fine.")}

    def logits(*values):
        return torch.func.functional_call(network, dict(zip(weights, values, strict=True)), (batch,))

    assert torch.autograd.gradcheck(logits, tuple(weights.values()), atol=1e-8)


def test_the_folded_stem_is_a_strided_convolution():
    x, kernel = torch.randn(2, 3, 8, 8, 8), torch.randn(5, 3, 4, 4, 4)
    folded = kernel.view(5, 3, 2, 2, 2, 2, 2, 2).permute(0, 1, 3, 5, 7, 2, 4, 6).reshape(5, 24, 2, 2, 2)
    torch.testing.assert_close(F.conv3d(Fold()(x), folded), F.conv3d(x, kernel, stride=2, padding=1), atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ARCHITECTURES)
@pytest.mark.parametrize("coarse", [13, 33])
def test_each_architecture_fits_odd_grids(name, coarse):
    batch, _ = mrcnn.collate(list(few_parts(coarse, 2)))
    assert mrcnn.MRCNN(coarse, 2, 7, ARCHITECTURES[name])(batch).shape == (3, 7)


def test_gradcam_equals_its_definition():
    network = mrcnn.MRCNN(16, 1, 4).coarse.eval()
    grid = torch.rand(3, 1, 16, 16, 16)
    end = max(i for i, layer in enumerate(network) if isinstance(layer, nn.Conv3d)) + 3
    features = network[:end](grid)
    (gradient,) = torch.autograd.grad(network[end:](features).max(1).values.sum(), features)
    expected = F.interpolate((gradient.mean((2, 3, 4), True) * features).sum(1, True), 16, mode="trilinear")
    torch.testing.assert_close(
        gradcam(network, grid, find_feature_layer(network, grid), 16), expected[:, 0], atol=1e-9, rtol=1e-4
    )
    assert torch.is_grad_enabled() and all(p.grad is None for p in network.parameters())


def test_gradcam_finds_a_planted_feature():
    def planted(count):
        grids, corners = (torch.rand(count, 1, 16, 16, 16) < 0.05).float(), torch.randint(12, (count, 3))
        for i, (z, y, x) in enumerate(corners):
            grids[i, 0, z : z + 4, y : y + 4, x : x + 4] = i % 2
        return grids, torch.arange(count) % 2, corners + 1.5

    network = mrcnn.MRCNN(16, 1, 2, mrcnn.Architecture((8, 8, 16))).coarse
    optimizer = torch.optim.Adam(network.parameters(), 3e-3)
    for _ in range(120):
        grids, labels, _ = planted(16)
        optimizer.zero_grad()
        F.cross_entropy(network(grids), labels).backward()
        optimizer.step()
    grids, _, centres = planted(60)
    saliency = gradcam(network.eval(), grids[1::2], find_feature_layer(network, grids), 16)
    peaks = torch.stack(torch.unravel_index(saliency.flatten(1).argmax(1), (16, 16, 16)), 1)
    assert ((peaks - centres[1::2]).abs().amax(1) <= 3).float().mean() > 0.8  # by chance, 0.05


def test_selection_takes_the_top_share_of_each_shapes_own_boundary(parts, paper_model):
    resident = Resident(parts, 0.4, CPU)
    select(resident, GradCAM(paper_model.network))
    saliency = GradCAM(paper_model.network)(resident.grids(slice(None))).flatten(1)
    for i, (voxels, _) in enumerate(parts):
        chosen, boundary = refined_cells(resident, i), set(np.flatnonzero(voxels.boundary))
        assert len(set(chosen)) == -(-2 * len(boundary) // 5) and set(chosen) <= boundary
        assert saliency[i, chosen].min() >= saliency[i, list(boundary - set(chosen))].max()


@pytest.mark.parametrize("name", ["model", "paper_model"])
def test_the_refined_reading_ranks_by_the_map_of_the_grid_with_every_block_in_it(request, name, parts):
    network = request.getfixturevalue(name).network
    select(resident := Resident(parts, 0.4, CPU, narrow=True), RefinedGradCAM(network))
    with torch.no_grad():
        embedded = network.embed(mrcnn.collate(list(parts))[0])
    saliency = gradcam(network.coarse, embedded, find_feature_layer(network.coarse, embedded), 8).flatten(1)
    for i, (voxels, _) in enumerate(parts):
        chosen, boundary = refined_cells(resident, i), set(np.flatnonzero(voxels.boundary))
        assert saliency[i, chosen].min() >= saliency[i, list(boundary - set(chosen))].max() - 1e-5
    select(by_stored_grid := Resident(parts, 0.4, CPU), GradCAM(network))
    assert not torch.equal(resident.cells, by_stored_grid.cells)


@pytest.mark.parametrize(("side", "window"), [(8, 2), (7, 2), (12, 3)])
@pytest.mark.parametrize(("ours", "plain"), [(MaxPool, F.max_pool3d), (AveragePool, F.avg_pool3d)])
def test_the_fast_poolings_equal_the_plain_ones(ours, plain, side, window):
    x = torch.randn(2, 3, side, side, side, dtype=torch.float64, requires_grad=True)
    found, expected = ours(window, ceil_mode=True)(x), plain(x, window, ceil_mode=True)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), x) for y in (found, expected)))


def test_random_selection_follows_the_content_and_the_salt_and_is_even(parts):
    def chosen(data, i, salt):
        select(resident := Resident(data, 0.4, CPU), None, salt)
        return refined_cells(resident, i)

    alone = parts.subset([7])
    assert chosen(parts, 7, 0) == chosen(alone, 0, 0) != chosen(alone, 0, 1)
    counts = np.bincount(np.concatenate([chosen(alone, 0, salt) for salt in range(400)]), minlength=512)
    assert np.abs(counts[alone[0][0].boundary] / 400 - 0.4).max() < 0.11


def test_ranking_equals_a_lexicographic_sort():
    cells, digests = torch.randperm(3 * 500)[:900].sort().values, torch.tensor([5, -(2**62), 77])
    scores = torch.tensor([-3e9, -2.5, -1e-9, 1e-9, 1.0, 7e8])[torch.randint(6, (3, 500))]
    lottery_place = rank(cells, 500, None, digests).argsort()
    expected = np.lexsort((lottery_place, -scores.flatten()[cells], cells // 500))
    assert rank(cells, 500, scores, digests).tolist() == expected.tolist()


@pytest.mark.parametrize("side", [8, 11, 16, 32])
@pytest.mark.parametrize("name", ["base-max", "shallow-avg", "wide-avg", "voxnet"])
def test_each_convolution_of_the_papers_networks_has_the_right_gradient_in_bfloat16(name, side):
    """Training on a CPU relies on it, and it is false of a 3³ kernel on 2³ cells."""
    if name == "voxnet" and side < 11:
        pytest.skip("too small for VoxNet")
    torch.manual_seed(0)
    x = torch.rand(4, 1, side, side, side)
    for layer in mrcnn.MRCNN(side, 1, 3, ARCHITECTURES[name]).coarse:
        if isinstance(layer, torch.nn.Conv3d):
            at_output = torch.randn_like(layer(x))
            (exact,) = torch.autograd.grad(layer(x), layer.weight, at_output)
            with mixed_precision(CPU, on_cpu=True):
                output = layer(x)
            (halved,) = torch.autograd.grad(output, layer.weight, at_output.to(output.dtype))
            assert (halved - exact).abs().max() < 0.02 * exact.abs().max()
        x = layer(x).detach()
