"""ONNX Runtime's execution providers, as a choice of device."""

import warnings
from collections.abc import Mapping, Sequence

from headrace import _native
from headrace._devices import stream_address

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"
VULKAN = "VulkanExecutionProvider"

ProviderOptions = Mapping[str, object]
Provider = str | tuple[str, ProviderOptions]
Requested = list[tuple[str, dict[str, str]]]


def get_all_providers() -> list[str]:
    """The providers that headrace stands in for."""
    return _native.all_providers()


def get_available_providers() -> list[str]:
    """The providers of the device that sessions take by default, and then the CPU's."""
    return _native.available_providers()


def get_device() -> str:
    """Returns "GPU" if sessions run on a GPU by default, otherwise "CPU"."""
    return "CPU" if get_available_providers() == [CPU] else "GPU"


def requested_providers(
    providers: Sequence[Provider] | None, provider_options: Sequence[ProviderOptions] | None
) -> Requested:
    """Pairs each provider with its options as text, and checks their values.

    ONNX Runtime answers arguments of the wrong form by falling back to the CPU, so working programs
    have them. They are read as they were probably meant, with a warning.
    """
    requested: Requested = []
    complaints: list[str] = []
    for pair in _pairs(providers, provider_options, complaints):
        match pair:
            case (str(name), Mapping() | None as options):
                settings = {str(key): _as_text(key, x) for key, x in (options or {}).items()}
            case (str(name), *_):
                complaints.append(f"ignoring the options of {name}, which are not one dict")
                settings = {}
            case _:
                complaints.append(f"ignoring {pair!r}, which is not a provider's name")
                continue
        if name in get_all_providers():
            for key in [key for key in settings if not _native.has_option(name, key)]:
                complaints.append(f"ignoring {key!r}, which is not an option of {name}")
                del settings[key]
            _native.SessionOptions().apply_provider(name, settings)
        requested.append((name, settings))
    for complaint in complaints:
        warnings.warn(complaint, stacklevel=3)
    return requested


def _pairs(
    providers: Sequence[Provider] | None,
    provider_options: Sequence[ProviderOptions] | None,
    complaints: list[str],
) -> list[object]:
    match providers:
        case str() | (str(), Mapping()):
            complaints.append(f"providers should be a list, such as [{providers!r}]")
            entries: list[object] = [providers]
        case Mapping():
            complaints.append("providers should be a list, not a dict")
            entries = list(providers.items())
        case _:
            entries = list(providers or [])
    options: list[object] = list(provider_options or [])
    if isinstance(provider_options, Mapping) and provider_options:
        complaints.append("provider_options should be a list; giving it to the first provider")
        options = [provider_options]
    elif options and len(options) != len(entries):
        complaints.append("provider_options should have a dict for each provider")
    options += [None] * (len(entries) - len(options))
    return [(entry, x) if isinstance(entry, str) else entry for entry, x in zip(entries, options)]


def apply_first_usable(requested: Requested, target: _native.SessionOptions) -> str | None:
    """Returns the provider that was chosen, or None if the choice is left to the library."""
    names = [name for name, _ in requested]
    for name, settings in requested:
        if not (problem := _reason_to_pass_over(name, names)):
            target.apply_provider(name, settings)
            return name
        warnings.warn(f"passing over {name}: {problem}", stacklevel=4)
    if not requested:
        return None
    target.apply_provider(CPU, {})
    return CPU


def _reason_to_pass_over(name: str, requested: list[str]) -> str:
    if name not in get_all_providers():
        return "headrace has " + ", ".join(get_all_providers())
    if name == CPU:
        return ""
    if name in (CUDA, TENSORRT, VULKAN):
        find_problem = _native.vulkan_problem if name == VULKAN else _native.cuda_problem
        return find_problem() if CPU in requested else ""
    # Vulkan stands in for the rest. ONNX Runtime takes the CPU when one of them is absent.
    if CUDA in requested and not _native.cuda_problem():
        return "CUDA is faster on this GPU"
    if CPU in requested and _native.vulkan_is_software():
        return "the only Vulkan device is software, and slower than the CPU"
    return _native.vulkan_problem()


def _as_text(key: object, value: object) -> str:
    if key == "user_compute_stream" and not isinstance(value, str):
        value = stream_address(value)
    return str(int(value) if isinstance(value, bool) else value)
