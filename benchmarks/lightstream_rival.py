"""The same ResNet-18 in lightstream's tiles, on the CPU. Needs the `pytorch-rivals` extra."""

import contextlib
import copy
import io
from collections.abc import Callable
from typing import Any
from unittest import mock

import huggingface_hub
import safetensors.torch
import torch
from lightstream.core.constructor import StreamingConstructor
from torch import nn
from torch.nn.grad import conv2d_weight

from benchmarks import cases, pytorch_rivals

_MEAN, _STDDEV = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_WIDTHS = (64, 128, 256, 512)


class _Unit(nn.Module):
    """Its attributes have the names of the published weights."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        stride = width // channels
        self.conv1, self.bn1 = _conv_and_norm(channels, width, 3, stride)
        self.conv2, self.bn2 = _conv_and_norm(width, width, 3, 1)
        self.relu = nn.ReLU(inplace=True)
        projection = _conv_and_norm(channels, width, 1, stride) if stride > 1 else None
        self.downsample = projection and nn.Sequential(*projection)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        branch = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        return self.relu(branch + (self.downsample(x) if self.downsample else x))


def _conv_and_norm(channels: int, width: int, size: int, stride: int) -> list[nn.Module]:
    return [nn.Conv2d(channels, width, size, stride, size // 2, bias=False), nn.BatchNorm2d(width)]


def _resnet() -> nn.Module:
    layers: dict[str, nn.Module] = dict(
        zip(("conv1", "bn1"), _conv_and_norm(3, _WIDTHS[0], 7, 2), strict=True)
    )
    layers |= {"relu": nn.ReLU(inplace=True), "maxpool": nn.MaxPool2d(3, 2, 1)}
    for index, width in enumerate(_WIDTHS):
        first = _Unit(_WIDTHS[max(index - 1, 0)], width)
        layers[f"layer{index + 1}"] = nn.Sequential(first, _Unit(width, width))
    file = huggingface_hub.hf_hub_download(cases.WEIGHTS[18], "model.safetensors")
    weights = {k: v for k, v in safetensors.torch.load_file(file).items() if k[:3] != "fc."}
    nn.ModuleDict(layers).load_state_dict(weights)
    return _frozen_norms(nn.Sequential(*layers.values()))


def _frozen_norms(network: nn.Module) -> nn.Module:
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.requires_grad_(False)
    return network.eval()


def _kernel_gradient(
    inputs: torch.Tensor, shape: torch.Size, grad: torch.Tensor, strides: Any, *rest: Any
) -> torch.Tensor:
    """Cuts or pads lightstream's inputs to the exact size, which a CPU's kernel insists on."""
    rows, columns = (
        (grad.shape[i] - 1) * strides[i] + shape[i] - inputs.shape[i] for i in (-2, -1)
    )
    fitted = nn.functional.pad(inputs, [0, columns, 0, rows]) if rows or columns else inputs
    return conv2d_weight(fitted, shape, grad, strides, *rest)


class _Streamed:
    """The network in tiles, under an average and a dense layer, with one batch."""

    def __init__(self, case: cases.Case) -> None:
        self.whole, self._head = _resnet(), nn.Linear(_WIDTHS[-1], cases.CLASSES)
        settings = {"mean": _MEAN, "std": _STDDEV, "add_keep_modules": [nn.BatchNorm2d]}
        with contextlib.redirect_stdout(io.StringIO()):
            maker = StreamingConstructor(copy.deepcopy(self.whole), case.tile, False, **settings)
            # As an argument, either value moves the network to a GPU.
            maker.statistics_on_cpu = False
            self.tiled = maker.prepare_streaming_model()
        _frozen_norms(self.tiled.stream_module)
        self.images = torch.from_numpy(cases.noise_images(case)).permute(0, 3, 1, 2)

    def loss(self, maps: torch.Tensor) -> torch.Tensor:
        labels = torch.zeros(len(maps), dtype=torch.long)
        return nn.functional.cross_entropy(self._head(maps.mean([2, 3])), labels)

    def step(self) -> None:
        self.tiled.stream_module.zero_grad()
        maps = self.tiled(self.images).requires_grad_()
        self.loss(maps).backward()
        with mock.patch("torch.nn.grad.conv2d_weight", _kernel_gradient):
            self.tiled.backward(self.images, maps.grad)


def prepare(case: cases.Case) -> tuple[Callable[[], None], Callable[[], Any]]:
    """Returns the step, which applies no update, and what measures its memory."""
    step = _Streamed(case).step
    return step, lambda: {"asked_mib": pytorch_rivals.peak(step, on_gpu=False) / cases.MIB}


def gradient_error(case: cases.Case) -> float:
    """Returns the gradients' relative error, against PyTorch's autodiff on the whole image."""
    rival = _Streamed(case)
    rival.step()
    mean, stddev = (torch.tensor(each)[:, None, None] for each in (_MEAN, _STDDEV))
    rival.loss(rival.whole((rival.images / 255 - mean) / stddev)).backward()
    tiled, whole = (
        [each.grad.numpy() for each in network.parameters() if each.requires_grad]
        for network in (rival.tiled.stream_module, rival.whole)
    )
    return cases.relative_error(tiled, whole)
