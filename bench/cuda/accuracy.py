"""Check that on a GPU headrace errs at most twice as much as PyTorch does at the same precision.

Both are measured against PyTorch in float64, in TF32 and in float16: on every workload from both
exporters; with weights scaled to give outlier activations, as trained models have; and on the real
all-MiniLM-L6-v2, if `--cut-minilm` has made its file on a machine with a network.
"""

import argparse
import itertools
import multiprocessing
import os
import sys
from dataclasses import dataclass
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")

import torch
import transformers

sys.path.append(str(Path(__file__).parents[1] / "models"))

import exports
import workloads
from common import Errors, Precision, compare, load, to_gpu

SENTENCES = [
    "The miller opened the sluice, and the wheel began to turn.",
    "How much does it cost to ship a parcel to Lisbon?",
    "Interest rates rose by a quarter of a point on Thursday, surprising most economists.",
    "Yes.",
]


@dataclass(frozen=True)
class Check:
    name: str
    precision: Precision
    exporter: str
    weights: str = ""
    minilm: Path | None = None


def cut_minilm(path: Path) -> None:
    """Saves the real weights in float16, without the words that the sentences do not use."""
    name = "sentence-transformers/all-MiniLM-L6-v2"
    encoded = transformers.AutoTokenizer.from_pretrained(name)(
        SENTENCES, padding=True, return_tensors="pt"
    )
    weights = transformers.BertModel.from_pretrained(name, add_pooling_layer=False).state_dict()
    words = weights["embeddings.word_embeddings.weight"]
    words[~torch.isin(torch.arange(len(words)), encoded["input_ids"])] = 0
    weights["embeddings.word_embeddings.weight"] = words.to_sparse(1)
    inputs = {key: encoded[key] for key in ("input_ids", "attention_mask")}
    torch.save({"weights": {key: w.half() for key, w in weights.items()}, "inputs": inputs}, path)


def add_outliers(model: torch.nn.Module) -> None:
    """Makes two channels of every layer norm, and one of every batch norm, far larger."""
    for module in model.modules():
        if isinstance(module, torch.nn.LayerNorm):
            module.weight[[5, 77]] *= 20
        elif isinstance(module, torch.nn.BatchNorm2d):
            module.weight[5] *= 20
    if isinstance(next(model.children()), (torch.nn.Conv2d, torch.nn.Sequential)):
        # Batch norms need statistics that match, or the activations overflow.
        model.train()(torch.randn(4, 3, 224, 224))
        model.eval()


@torch.no_grad()
def run(check: Check) -> Errors:
    """The errors of the case that comes nearest to failing."""
    workload, model = workloads.WORKLOADS[check.name], workloads.build(check.name)
    cases = [workload.inputs(*shape) for shape in workload.shapes[:2]]
    if check.minilm:
        real = torch.load(check.minilm)
        model.model.load_state_dict({key: w.to_dense() for key, w in real["weights"].items()})
        cases = [real["inputs"]]
    elif check.weights:
        add_outliers(model)
    session = load(check.name, model, check.precision, check.exporter, check.weights)
    errors = [compare(session, model, to_gpu(x, check.precision), check.precision) for x in cases]
    return max(errors, key=lambda e: (not e.is_acceptable, e.headrace / e.pytorch))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(workloads.WORKLOADS))
    parser.add_argument("--minilm", type=Path, default=Path("data/minilm.pt"))
    parser.add_argument("--cut-minilm", action="store_true", help="only make the --minilm file")
    args = parser.parse_args()
    if args.cut_minilm:
        cut_minilm(args.minilm)
        return 0

    checks = []
    for name, precision in itertools.product(args.names, Precision):
        checks += [Check(name, precision, exporter) for exporter in exports.EXPORTERS]
        checks.append(Check(name, precision, precision.exporter, "outliers"))
        if name == "minilm" and args.minilm.exists():
            checks += [Check(name, precision, e, "real", args.minilm) for e in exports.EXPORTERS]
    if not args.minilm.exists():
        print(f"The real MiniLM is not checked: {args.minilm} is missing.")

    print("| Model | Precision | Exporter | Weights | headrace | PyTorch | Ratio |")
    print("|---" * 7 + "|")
    failures = 0
    with multiprocessing.get_context("spawn").Pool() as pool:
        for check, errors in zip(checks, pool.imap(run, checks), strict=True):
            failures += not errors.is_acceptable
            print(
                f"| {check.name} | {check.precision.value} | {check.exporter} "
                f"| {check.weights or 'seeded'} | {errors.headrace:.1e} | {errors.pytorch:.1e} "
                f"| {errors.headrace / errors.pytorch:.2f} |",
                flush=True,
            )
    print(f"{len(checks) - failures} of {len(checks)} are within twice PyTorch's error.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
