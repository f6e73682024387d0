"""Loops, branches and lists as PyTorch exports them, against PyTorch."""

import io
import warnings

import numpy as np
import pytest

import headrace

pytestmark = pytest.mark.full


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    module.manual_seed(0)
    return module


def exported(torch, model, example, free_axes, provider):
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            model,
            (example,),
            file,
            dynamo=False,
            opset_version=17,
            input_names=["x"],
            dynamic_axes={"x": free_axes},
        )
    options = {"use_tf32": 0} if provider == "CUDAExecutionProvider" else {}
    return headrace.InferenceSession(file.getvalue(), providers=[(provider, options)])


def test_a_scripted_module(provider, torch):
    class Stepper(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.cell = torch.nn.Linear(4, 4)

        def forward(self, x):
            states = []
            h, total, written = torch.zeros_like(x[0]), torch.zeros_like(x[0]), torch.zeros_like(x)
            for i in range(x.size(0)):
                h = torch.tanh(self.cell(x[i]) + h)
                states.append(h if h.sum() > 0 else -h)
                written[i] = h
            while h.abs().max() < 50:
                h = h * 1.5
            for row in x.unbind(0):
                total = total + row
            return torch.stack(states), torch.cat(states, 1), written, h, total

    model = Stepper()
    session = exported(
        torch, torch.jit.script(model), torch.rand(5, 2, 4), {0: "n", 1: "b"}, provider
    )
    for shape in [(5, 2, 4), (40, 3, 4), (1, 1, 4)]:
        x = torch.randn(shape)
        for got, want in zip(session.run(None, {"x": x.numpy()}), model(x), strict=True):
            np.testing.assert_allclose(got, want.detach().numpy(), 1e-4, 1e-4, strict=True)


def test_mask_rcnn(provider, torch):
    detection = pytest.importorskip("torchvision").models.detection
    model = detection.maskrcnn_resnet50_fpn(
        weights=None,
        weights_backbone=None,
        num_classes=3,
        min_size=96,
        max_size=128,
        rpn_post_nms_top_n_test=10,
        box_detections_per_img=4,
    ).eval()
    # Untrained residual blocks would otherwise grow their input until every box is degenerate.
    for name, parameter in model.named_parameters():
        if name.endswith("bn3.weight"):
            parameter.data.fill_(0.1)
    session = exported(torch, model, [torch.rand(3, 96, 128)], {1: "h", 2: "w"}, provider)
    for shape in [(3, 96, 128), (3, 96, 110)]:
        x = torch.rand(shape)
        with torch.no_grad():
            (want,) = model([x])
        assert len(want["boxes"]) > 0
        for got, expected in zip(session.run(None, {"x": x.numpy()}), want.values(), strict=True):
            np.testing.assert_allclose(got, expected.numpy(), 1e-3, 1e-3, strict=True)
