"""ONNX Runtime's execution providers, as a choice of device."""

import warnings
from collections.abc import Mapping, Sequence

from headrace import _native
from headrace.errors import InvalidArgument

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"

ProviderOptions = Mapping[str, object]
Provider = str | tuple[str, ProviderOptions]

_OPTIONS = {CPU: (), CUDA: ("device_id", "use_tf32")}
# Hints for ONNX Runtime's allocator and kernels, on matters that headrace settles by itself.
_HINTS = {
    CPU: ("arena_extend_strategy", "use_arena"),
    CUDA: (
        "arena_extend_strategy",
        "cudnn_conv1d_pad_to_nc1d",
        "cudnn_conv_algo_search",
        "cudnn_conv_use_max_workspace",
        "do_copy_in_default_stream",
        "enable_cuda_graph",
        "prefer_nhwc",
    ),
}


def get_available_providers() -> list[str]:
    """The providers that work on this machine, the fastest first."""
    return [CPU] if _native.cuda_problem() else [CUDA, CPU]


def get_device() -> str:
    """Returns "GPU" if sessions run on a GPU by default, otherwise "CPU"."""
    return "CPU" if _native.cuda_problem() else "GPU"


def apply_providers(
    providers: Sequence[Provider] | None,
    provider_options: Sequence[ProviderOptions] | None,
    target: _native.SessionOptions,
) -> None:
    """Sets the device of `target` from the first usable provider, if any is named."""
    requested = _pair_with_options(providers or [], provider_options)
    for name, options in requested:
        _check_option_names(name, options)

    may_use_cpu = any(name == CPU for name, _ in requested)
    for name, options in requested:
        target.device = _native.Device.cpu()
        if name == CPU:
            return
        if name != CUDA:
            warnings.warn(f"passing over {name!r}: headrace has {CUDA} and {CPU}", stacklevel=3)
            continue
        device = cuda_device(options.get("device_id", 0))
        target.use_tf32 = _flag("use_tf32", options.get("use_tf32", True))
        if may_use_cpu and (problem := _native.cuda_problem()):
            warnings.warn(f"passing over {CUDA}: {problem}", stacklevel=3)
            continue
        target.device = device
        return


def cuda_device(device_id: object) -> _native.Device:
    text = str(device_id)
    if not text.isdecimal() or int(text) >= 2**31:
        raise InvalidArgument(f"device_id is {device_id!r}, but must be a GPU's number, from 0")
    return _native.Device.cuda(int(text))


def _pair_with_options(
    providers: Sequence[Provider], provider_options: Sequence[ProviderOptions] | None
) -> list[tuple[str, ProviderOptions]]:
    if isinstance(providers, str):
        raise InvalidArgument(f"providers must be a list, such as [{providers!r}]")
    pairs: Sequence[object]
    if provider_options:
        if len(provider_options) != len(providers):
            raise InvalidArgument("provider_options must be a list with a dict for each provider")
        pairs = list(zip(providers, provider_options))
    else:
        pairs = [(entry, {}) if isinstance(entry, str) else entry for entry in providers]

    checked: list[tuple[str, ProviderOptions]] = []
    for pair in pairs:
        match pair:
            case (str(name), Mapping() as options):
                checked.append((name, options))
            case _:
                raise InvalidArgument(f"{pair!r} is not a provider's name with a dict of options")
    return checked


def _check_option_names(provider: str, options: ProviderOptions) -> None:
    if provider not in _OPTIONS:
        return
    for option in options:
        if option not in _OPTIONS[provider] + _HINTS[provider]:
            known = " and ".join(_OPTIONS[provider]) or "none"
            raise InvalidArgument(f"{provider} has no option {option!r}; it takes {known}")


def _flag(name: str, value: object) -> bool:
    text = str(value).lower()
    if text not in ("0", "1", "false", "true"):
        raise InvalidArgument(f"{name} is {value!r}, but must be 0 or 1")
    return text in ("1", "true")
