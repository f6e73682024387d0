"""The 4-bit decoder of bench/cuda/decoding.py through Vulkan, beside CUDA on the same GPU."""

import argparse
import sys
from pathlib import Path

import torch

sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("models", "cuda")]

import headrace
from common import CUDA, VULKAN, on_vulkan, require_near
from decoding import MOST_ERROR, Case, Step, model_path


class VulkanStep(Step):
    def bind(self) -> None:
        # By identity, so that a cache is one buffer as past and as present.
        tensors = {id(x): x for x in [*self.inputs.values(), *self.outputs.values()]}
        self.values = {key: on_vulkan(x) for key, x in tensors.items()}
        for name, x in self.inputs.items():
            self.binding.bind_ortvalue_input(name, self.values[id(x)])
        for name, x in self.outputs.items():
            self.binding.bind_ortvalue_output(name, self.values[id(x)])

    def fetch_logits(self) -> torch.Tensor:
        return torch.from_numpy(self.values[id(self.logits)].numpy()).cuda()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "cases", nargs="*", default=["1x1x128", "1x1x4096"], help="batch x new x cached"
    )
    cases = map(Case.parse, parser.parse_args().cases)
    path = model_path(packed=True)
    cuda, vulkan = (headrace.InferenceSession(path, providers=[name]) for name in (CUDA, VULKAN))
    print("| Case | CUDA, ms | Vulkan, ms | Share of CUDA's speed |\n|---|--:|--:|--:|")
    for case in cases:
        steps = Step(cuda, case, shared=True), VulkanStep(vulkan, case, shared=True)
        first, second = (step.milliseconds() for step in steps)
        require_near(steps[1].fetch_logits(), steps[0].logits.float(), MOST_ERROR)
        print(f"| {case} | {first:.3f} | {second:.3f} | {first / second:.0%} |", flush=True)


if __name__ == "__main__":
    main()
