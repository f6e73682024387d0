#!/usr/bin/env bash
# Compiles the tuned shaders for RDNA 2 and 3 with Mesa's RADV, after `tools/setup.sh radv`, and
# fails if any spills registers. It needs no AMD card.
#
#   tests/vulkan/check_spills.sh BUILD
set -euo pipefail
radv=$(realpath "$(dirname "$0")/../../.venv/radv/usr")
export LD_LIBRARY_PATH=$radv/lib/$(uname -m)-linux-gnu
VK_DRIVER_FILES=$(echo "$radv"/share/vulkan/icd.d/radeon_icd*.json)
export VK_DRIVER_FILES VK_ADD_DRIVER_FILES= VK_INSTANCE_LAYERS= RADV_DEBUG=shaderstats,nocache

status=0
for family in navi21 navi31; do
  RADV_FORCE_FAMILY=$family "$1/bin/headrace_tests" --gtest_brief=1 \
    --gtest_also_run_disabled_tests --gtest_filter='Radv.*' || status=1
done
exit $status
