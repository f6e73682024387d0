"""Options for loading a model."""

import enum
from dataclasses import dataclass


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass(kw_only=True, slots=True)
class SessionOptions:
    """How a session is set up. Setting an attribute that does not exist is an error."""

    intra_op_num_threads: int = 0
    """CPU threads that work on one call, the caller's included. 0: one for each core."""

    compile_ahead: bool = True
    """Compile while loading, on guessed sizes, so that the first call is quick."""

    reference: bool = False
    """Run the graph as written, on slow float64 loops on the CPU: the yardstick for accuracy."""

    # These steer ONNX Runtime's interpreter and its log. They are accepted and change nothing.
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    inter_op_num_threads: int = 0
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
