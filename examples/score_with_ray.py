"""Scores a Parquet data set with Ray Data, with the model loaded once in each actor.

Columns named as the model's inputs are fed to it. The result has the other columns, and one for
each output. Every node must see the three paths, and have headrace and `ray[data]` installed.
"""

import argparse
from pathlib import Path

import numpy as np
import ray.data

import headrace

Batch = dict[str, np.ndarray]


class Scorer:
    def __init__(self, model: Path, threads: int, on_gpu: bool) -> None:
        options = headrace.SessionOptions(intra_op_num_threads=threads)
        provider = "CUDAExecutionProvider" if on_gpu else "CPUExecutionProvider"
        self.session = headrace.InferenceSession(model, options, [provider])

    def __call__(self, batch: Batch) -> Batch:
        fed = [x.name for x in self.session.get_inputs()]
        if missing := [name for name in fed if name not in batch]:
            raise ValueError(f"the model needs the columns {missing}; the data has {list(batch)}")
        # A column of lists arrives as an array of arrays.
        scores = self.session.run(None, {name: np.stack(batch[name]) for name in fed})
        result = {name: column for name, column in batch.items() if name not in fed}
        for output, column in zip(self.session.get_outputs(), scores):
            name = output.name
            while name in result:
                name = f"scored_{name}"
            result[name] = column
        return result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("source", help="a Parquet file or folder")
    parser.add_argument("target", help="a folder for the result")
    parser.add_argument("--actors", type=int, default=2)
    parser.add_argument("--threads", type=int, default=1, help="cores for each actor")
    parser.add_argument("--gpus", type=float, default=0, help="GPUs for each actor, such as 0.5")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--block-size", type=int, default=16384, help="rows in a unit of work")
    args = parser.parse_args()

    # Ray sizes blocks by their bytes, which can leave hours of work in one.
    rows = ray.data.read_parquet(args.source).repartition(target_num_rows_per_block=args.block_size)
    # It restarts an actor that dies, and scores the lost blocks again.
    scored = rows.map_batches(
        Scorer,
        fn_constructor_args=(args.model.resolve(), args.threads, args.gpus > 0),
        batch_size=args.batch_size,
        compute=ray.data.ActorPoolStrategy(size=args.actors),
        num_cpus=args.threads,
        num_gpus=args.gpus,
    )
    scored.write_parquet(args.target)
