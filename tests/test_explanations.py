import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

import mrcnn
from mrcnn.evidence import integrated_gradients


@pytest.mark.parametrize("which", ["model", "paper_model"])
def test_the_cells_shares_add_up_to_what_the_score_gains(parts, request, which):
    network, voxels = copy.deepcopy(request.getfixturevalue(which).network).double(), parts.voxels(70)
    batch, boundary = mrcnn.collate([(voxels, 0)])[0], torch.from_numpy(np.flatnonzero(voxels.boundary))
    if which == "model":  # the place of a maximum jumps, and so has no gradient
        network.coarse.head[1].weight.data[:, 32:80] = 0
    interior = batch.grid * torch.tensor(~voxels.boundary).view_as(batch.grid)
    gains = (network(batch) - network.coarse(network.unrefined(interior)))[0].detach()
    shares = integrated_gradients(network, batch, boundary, label=3, steps=500)
    assert shares.sum().item() == pytest.approx((gains[3] - gains.mean()).item(), abs=0.02 * shares.abs().sum().item())
    assert shares.abs().sum() > 0.5


def test_the_class_that_is_explained_is_the_predicted_one_or_the_one_asked_for(model, parts, parts_folder):
    path = parts_folder / parts.names[0]
    explanation, predicted = model.explain(path), model.predict(path).iloc[0]
    assert (explanation.label, explanation.probability) == (predicted.label, predicted.probability)
    assert explanation.title.startswith(f"{path.name}: {predicted.label}") and "runner-up" in explanation.title
    maps = {name: model.explain(path, name) for name in model.classes}
    assert np.array_equal(maps[predicted.label].saliency, explanation.saliency)
    assert f"predicted: {predicted.label}" in next(each for name, each in maps.items() if name != predicted.label).title
    # Evidence for one class is evidence against the others.
    assert np.abs(sum(each.saliency for each in maps.values())).max() < 1e-3 * np.abs(explanation.saliency).max()
    with pytest.raises(mrcnn.InputError, match="label must be one of"):
        model.explain(path, "sofa")


def test_the_papers_gradcam_shows_the_cells_that_were_refined(paper_model, parts):
    explanation = paper_model.explain(parts.voxels(0), method="gradcam")
    boundary, saliency, selected = (
        explanation.voxels.boundary.reshape(8, 8, 8).T,
        explanation.saliency,
        explanation.selected,
    )
    assert selected[boundary].mean() == pytest.approx(0.4, abs=0.01)
    assert saliency[selected].min() >= saliency[boundary & ~selected].max()
    assert np.array_equal(explanation.zones, selected)


def test_pictures_keep_class_names_as_text(model, parts, parts_folder, tmp_path):
    explanation = replace(model, classes=[rf"<b>$\x{i}$" for i in range(6)]).explain(parts_folder / parts.names[0])
    assert repr(explanation.plot()) == "<Figure: 4 × (images: 1)>"
    view = explanation.view()
    assert "<b>" not in view.layout.title.text and np.ptp(view.data[0].x) == pytest.approx(100)
    for name, start in (("x.png", b"\x89PNG"), ("x.html", b"<")):
        explanation.save(tmp_path / name)
        assert (tmp_path / name).read_bytes().startswith(start)
    with pytest.raises(mrcnn.InputError, match=r"saved as \.png or \.html"):
        explanation.save(tmp_path / "x.stl")
