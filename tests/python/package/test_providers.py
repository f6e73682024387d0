import pytest

import headrace
from headrace import errors
from tiny_models import ARITHMETIC

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


def providers_of(*args, **kwargs):
    return headrace.InferenceSession(ARITHMETIC, None, *args, **kwargs).get_providers()


def test_the_default_is_the_best_available():
    assert providers_of() in ([CPU], [CUDA, CPU], ["VulkanExecutionProvider", CPU])
    assert providers_of()[0] == headrace.get_available_providers()[0]
    assert headrace.get_device() == ("CPU" if providers_of() == [CPU] else "GPU")


def test_the_first_provider_is_used(provider):
    assert providers_of([provider, CPU])[0] == provider


def test_an_unknown_provider_is_passed_over_with_a_warning(provider):
    with pytest.warns(UserWarning, match="CoreMLExecutionProvider"):
        assert providers_of([("CoreMLExecutionProvider", {"any": 1}), provider])[0] == provider


def test_options_come_in_tuples_or_in_a_list():
    options = {"device_id": "0", "use_tf32": False, "cudnn_conv_algo_search": "HEURISTIC"}
    assert providers_of([CPU, (CUDA, options)]) == [CPU]
    assert providers_of([CPU, CUDA], [{}, options]) == [CPU]


@pytest.mark.parametrize(
    ("providers", "options", "message"),
    [
        ([(CUDA, {"device_id": -1})], None, "device_id is -1"),
        ([(CUDA, {"use_tf32": "maybe"})], None, "use_tf32 is 'maybe'"),
    ],
)
def test_a_mistake_is_an_error(providers, options, message):
    with pytest.raises(errors.InvalidArgument, match=message):
        providers_of(providers, options)


def test_an_unknown_option_is_ignored_with_a_warning(provider):
    with pytest.warns(UserWarning, match=f"'use_tf23', which is not an option of {provider}"):
        assert providers_of([(provider, {"use_tf23": 0})])[0] == provider


def test_a_gpu_that_does_not_exist_is_an_error():
    with pytest.raises(errors.Error, match="CUDA|GPU"):
        providers_of([(CUDA, {"device_id": 999})])


def test_without_a_gpu_cuda_says_what_is_missing(run_python):
    printed = run_python(
        """
        import warnings
        cuda, cpu = "CUDAExecutionProvider", "CPUExecutionProvider"
        assert headrace.get_available_providers() == [cpu]
        with warnings.catch_warnings(record=True) as caught:
            assert headrace.InferenceSession(SQUARE, None, [cuda, cpu]).get_providers() == [cpu]
        print(caught[0].message)
        try:
            headrace.InferenceSession(SQUARE, None, [cuda])
        except headrace.errors.EPFail as error:
            print(error)
        """,
        CUDA_VISIBLE_DEVICES="",
        VK_DRIVER_FILES="/dev/null",
    )
    warning, error = printed.splitlines()
    problem = warning.removeprefix(f"passing over {CUDA}: ")
    assert any(part in problem for part in ("driver", "GPU", "built without"))
    assert problem in error
