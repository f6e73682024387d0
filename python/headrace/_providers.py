"""ONNX Runtime's execution providers, as a choice of device."""

import warnings
from collections.abc import Mapping, Sequence

from headrace import _native
from headrace._devices import stream_address
from headrace.errors import InvalidArgument

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"

ProviderOptions = Mapping[str, object]
Provider = str | tuple[str, ProviderOptions]
Requested = list[tuple[str, dict[str, str]]]


def get_all_providers() -> list[str]:
    """The providers that headrace stands in for."""
    return [CUDA, TENSORRT, CPU]


def get_available_providers() -> list[str]:
    """The providers that work on this machine, the fastest first."""
    return [CPU] if _native.cuda_problem() else get_all_providers()


def get_device() -> str:
    """Returns "GPU" if sessions run on a GPU by default, otherwise "CPU"."""
    return "CPU" if _native.cuda_problem() else "GPU"


def requested_providers(
    providers: Sequence[Provider] | None, provider_options: Sequence[ProviderOptions] | None
) -> Requested:
    """Pairs each provider with its options as text, and checks those."""
    if isinstance(providers, str):
        raise InvalidArgument(f"providers must be a list, such as [{providers!r}]")
    pairs: Sequence[object]
    if provider_options:
        if providers is None or len(provider_options) != len(providers):
            raise InvalidArgument("provider_options must be a list with a dict for each provider")
        pairs = list(zip(providers, provider_options))
    else:
        pairs = [(entry, {}) if isinstance(entry, str) else entry for entry in providers or []]

    requested: Requested = []
    for pair in pairs:
        match pair:
            case (str(name), Mapping() as options):
                settings = {str(key): _as_text(key, value) for key, value in options.items()}
            case _:
                raise InvalidArgument(f"{pair!r} is not a provider's name with a dict of options")
        if name in get_all_providers():
            _native.SessionOptions().apply_provider(name, settings)
        requested.append((name, settings))
    return requested


def apply_first_usable(requested: Requested, target: _native.SessionOptions) -> str | None:
    """Returns the provider that was chosen, or None if the choice is left to the library."""
    may_use_cpu = any(name == CPU for name, _ in requested)
    for name, settings in requested:
        if name not in get_all_providers():
            problem = "headrace has " + ", ".join(get_all_providers())
        elif name == CPU or not may_use_cpu or not (problem := _native.cuda_problem()):
            target.apply_provider(name, settings)
            return name
        warnings.warn(f"passing over {name}: {problem}", stacklevel=4)
    if not requested:
        return None
    target.apply_provider(CPU, {})
    return CPU


def _as_text(key: object, value: object) -> str:
    if key == "user_compute_stream" and not isinstance(value, str):
        value = stream_address(value)
    return str(int(value) if isinstance(value, bool) else value)
