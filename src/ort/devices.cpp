// The devices that programs can list. As in ONNX Runtime, that is the CPU alone until a plug-in
// provider is registered; programs that find no GPU here append CUDA's provider by name.
#include <array>

#include "api.h"

struct OrtHardwareDevice {
  int type;
  const char* vendor;
};

struct OrtEpDevice {
  const char* provider;
  OrtHardwareDevice hardware;
};

namespace headrace::ort {
namespace {

constexpr int kCpuType = 0;
constexpr OrtEpDevice kCpu{compat::kCpuProvider, {kCpuType, ""}};
constexpr std::array kDevices{&kCpu};

const OrtKeyValuePairs* no_entries() {
  static const auto* const kEmpty = new OrtKeyValuePairs;
  return kEmpty;
}

}  // namespace

void api::GetEpDevices(const OrtEnv& /*env*/, const OrtEpDevice* const*& devices, size_t& count) {
  devices = kDevices.data();
  count = kDevices.size();
}

void api::SessionOptionsAppendExecutionProvider_V2(OrtSessionOptions& options, OrtEnv* /*env*/,
                                                   const OrtEpDevice* const* devices,
                                                   size_t device_count, const char* const* keys,
                                                   const char* const* values, size_t count) {
  if (list(devices, device_count).empty()) refuse("no device was given");
  const OrtEpDevice& device = required(devices[0], "the device");
  SessionOptionsAppendExecutionProvider(options, {device.provider}, keys, values, count);
}

const char* api::EpDevice_EpName(const OrtEpDevice* device) { return device->provider; }
const char* api::EpDevice_EpVendor(const OrtEpDevice* /*device*/) { return "headrace"; }
const OrtKeyValuePairs* api::EpDevice_EpMetadata(const OrtEpDevice* /*device*/) {
  return no_entries();
}
const OrtKeyValuePairs* api::EpDevice_EpOptions(const OrtEpDevice* /*device*/) {
  return no_entries();
}
const OrtHardwareDevice* api::EpDevice_Device(const OrtEpDevice* device) {
  return &device->hardware;
}

int api::HardwareDevice_Type(const OrtHardwareDevice* device) { return device->type; }
const char* api::HardwareDevice_Vendor(const OrtHardwareDevice* device) { return device->vendor; }
uint32_t api::HardwareDevice_VendorId(const OrtHardwareDevice* /*device*/) { return 0; }
uint32_t api::HardwareDevice_DeviceId(const OrtHardwareDevice* /*device*/) { return 0; }
const OrtKeyValuePairs* api::HardwareDevice_Metadata(const OrtHardwareDevice* /*device*/) {
  return no_entries();
}

}  // namespace headrace::ort
