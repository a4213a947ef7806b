"""PyTorch's rivals: the same RevNet-104 on RevLib and MemCNN, and timm's ResNets, checkpointed.

They need the `pytorch-rivals` extra. In the RevNets, what cannot be inverted, the stem and each
stage's first unit, is checkpointed, as it is in ours. Run as a command, this times those two on the
CPU beside Model Garden's RevNet.
"""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.utils import checkpoint

from benchmarks import cases

_FILTERS, _REPEATS = (128, 256, 512, 832), (2, 2, 11, 2)
_MOST_COMPILATIONS = 256


def _inner(channels: int, width: int, stride: int = 1, norm_first: bool = False) -> nn.Module:
    def norm(count: int) -> list[nn.Module]:
        return [nn.BatchNorm2d(count), nn.ReLU(inplace=True)]

    return nn.Sequential(
        *(norm(channels) if norm_first else ()),
        nn.Conv2d(channels, width, 1, stride, bias=False),
        *norm(width),
        nn.Conv2d(width, width, 3, padding=1, bias=False),
        *norm(width),
        nn.Conv2d(width, 4 * width, 1, bias=False),
    )


class _FirstUnit(nn.Module):
    def __init__(self, channels: int, width: int, stride: int) -> None:
        super().__init__()
        self.f = _inner(channels // 2, width, stride, norm_first=stride > 1)
        self.g = _inner(4 * width, width, norm_first=stride > 1)
        self.stride, self.missing = stride, 4 * width - channels // 2

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x1, x2 = x.chunk(2, 1)
        y1 = self._shortcut(x1) + self.f(x2)
        return torch.cat([y1, self._shortcut(x2) + self.g(y1)], 1)

    def _shortcut(self, x: torch.Tensor) -> torch.Tensor:
        x = nn.functional.avg_pool2d(x, self.stride) if self.stride > 1 else x
        return nn.functional.pad(x, (0, 0, 0, 0, self.missing // 2, self.missing // 2))


class _Checkpointed(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return checkpoint.checkpoint(super().forward, x, use_reentrant=False)


def _reversible(library: str, functions: list[nn.Module], compiled: bool) -> nn.Module:
    for function in functions if compiled else ():  # The libraries' own code cannot be compiled.
        function.compile(dynamic=False)
    if library == "revlib":
        import revlib

        return revlib.ReversibleSequential(*functions, split_dim=1)
    import memcnn

    pairs = zip(functions[::2], functions[1::2], strict=True)
    units = (memcnn.InvertibleModuleWrapper(memcnn.AdditiveCoupling(*pair)) for pair in pairs)
    return nn.Sequential(*units)


def _revnet(case: cases.Case) -> nn.Module:
    shape = (cases.TINY_FILTERS, cases.TINY_REPEATS) if case.tiny else (_FILTERS, _REPEATS)
    channels, compiled = shape[0][0], case.mode == "xla"
    convolution = nn.Conv2d(3, channels, 7, 2, 3, bias=False)
    stem = (convolution, nn.BatchNorm2d(channels), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1))
    layers: list[nn.Module] = [_Checkpointed(*stem)]
    for index, (filters, repeats) in enumerate(zip(*shape, strict=True)):
        width = filters // 2
        layers.append(_Checkpointed(_FirstUnit(channels, width, 2 if index else 1)))
        functions = [_inner(4 * width, width) for _ in range(2 * (repeats * case.depth - 1))]
        layers += [_reversible(case.method, functions, compiled)] if functions else []
        channels = 4 * filters
    for layer in layers:
        if compiled and isinstance(layer, _Checkpointed):
            layer.compile(dynamic=False)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))


def _timm_resnet(case: cases.Case) -> nn.Module:
    import timm

    model = timm.create_model("test_resnet" if case.tiny else f"resnet{case.resnet}")
    model.set_grad_checkpointing()
    if case.mode == "xla":
        model.compile(dynamic=False)
    return model


def prepare(case: cases.Case, on_gpu: bool) -> tuple[Callable[[], None], Callable[[], Any]]:
    """Returns the step, and a function that measures its memory."""
    device, is_whole = "cuda" if on_gpu else "cpu", case.workload == "trainer"
    layout = torch.channels_last if is_whole else torch.contiguous_format
    torch.backends.cudnn.benchmark = True
    # All inner functions share their code, which is compiled again for each of their shapes.
    torch._dynamo.config.recompile_limit = _MOST_COMPILATIONS
    model = _timm_resnet(case) if case.method == "timm" else _revnet(case)
    model = model.to(device, memory_format=layout)
    images = torch.randn(case.batch, 3, case.size, case.size).to(device, memory_format=layout)
    labels = torch.arange(case.batch, device=device) % 1000
    optimizer = torch.optim.SGD(model.parameters(), 1e-6, 0.9, weight_decay=1e-4, fused=True)

    def descend(weight: torch.Tensor) -> None:
        """Updates a weight at once, as TensorFlow does, so that gradients do not pile up."""
        weight.data.sub_(weight.grad, alpha=1e-6)
        weight.grad = None

    for weight in () if is_whole else model.parameters():
        weight.register_post_accumulate_grad_hook(descend)

    def run() -> None:
        with torch.autocast(device, torch.bfloat16, enabled=case.precision == "bfloat16"):
            loss = nn.functional.cross_entropy(model(images), labels)
            loss.backward()
        if is_whole:
            optimizer.step()
            optimizer.zero_grad()
        loss.item()

    def memory() -> dict[str, float]:
        momenta = (each["momentum_buffer"] for each in optimizer.state.values())
        resident = sum(each.nbytes for each in (images, *model.state_dict().values(), *momenta))
        return {"peak_mib": peak(run, on_gpu) / cases.MIB, "resident_mib": resident / cases.MIB}

    return run, memory


def peak(run: Callable[[], None], on_gpu: bool) -> int:
    """Returns the most bytes that `run` asks for at once, beyond what exists before it."""
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
        run()
        return torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    with torch.profiler.profile(profile_memory=True) as profile:
        run()
    events = [
        each for each in profile.profiler.kineto_results.events() if each.name() == "[memory]"
    ]
    events.sort(key=lambda event: event.start_ns())
    return max(itertools.accumulate(event.nbytes() for event in events))


def main() -> None:
    from benchmarks import turns

    turns.set_up()
    suite = [cases.Case(cases.GARDEN), *(cases.Case(x, mode="eager") for x in ("revlib", "memcnn"))]
    baseline, *rivals = turns.measure(suite, rounds=15).values()
    for case, result in zip(suite[1:], rivals, strict=True):
        if "error" in result:
            raise SystemExit(f"{case.method}: {result['error']}")
        ratio = result["step_s"] / baseline["step_s"]
        print(f"{case.method}: {result['peak_mib']:,.0f} MiB, {ratio:.2f} times the time")


if __name__ == "__main__":
    main()
