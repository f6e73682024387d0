"""Machines with a card from before Turing, through a mock driver."""

import pytest

from command.test_info import DRIVER, Site, pytestmark  # noqa: F401

TWO_CARDS = DRIVER.replace("*count = 1", "*count = 2")
TWO_CARDS += "int cuDeviceGet(int* device, int index) { *device = index; return 0; }"


@pytest.mark.parametrize(
    ("first", "second", "kind", "gpus"),
    [(70, 90, "KIND_GPU", [1]), (90, 61, "KIND_GPU", [0]), (70, 61, "KIND_CPU", [])],
)
def test_a_default_group_leaves_them_out(serve, repository, tmp_path, first, second, kind, gpus):
    site, capability = Site(tmp_path / "site"), f"(device ? {second} : {first})"
    site.mock("driver/libcuda.so.1", TWO_CARDS, VERSION=13000, START=0, CAPABILITY=capability)
    site.nvrtc(13, 0, "driver")
    environment = {"LD_LIBRARY_PATH": site.environment["LD_LIBRARY_PATH"]}
    server = serve(repository.add_python("double"), environment=environment)
    (group,) = server.client("http").get_model_config("double")["instance_group"]
    assert (group["kind"], group["gpus"]) == (kind, gpus)
