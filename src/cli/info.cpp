#include <fmt/format.h>

#include <array>

#include "base/os/names.h"
#include "commands.h"
#include "headrace/system.h"
#include "report.h"

namespace headrace::cli {
namespace {

std::string compute_capability(const SystemInfo::Gpu& gpu) {
  return fmt::format("{}.{}", gpu.compute_capability / 10, gpu.compute_capability % 10);
}

std::string ort_library() { return (ort_folder() / os::kNames.ort_library).string(); }

const char* type_of(const SystemInfo::VulkanDevice& device) {
  constexpr std::array kNames{"discrete", "integrated", "software", "other"};
  return kNames.at(static_cast<size_t>(device.type));
}

std::string describe(const SystemInfo::VulkanDevice& device) {
  if (!device.problem.empty())
    return fmt::format("{}, not usable: {}", device.name, device.problem);
  return fmt::format("{}, {}, {}, {}{}{}", device.name, type_of(device),
                     format_bytes(device.memory_bytes), device.driver,
                     device.features.empty() ? "" : "; ", fmt::join(device.features, ", "));
}

void write_problem(JsonWriter& json, const char* key, const std::string& problem) {
  json.key(key);
  if (problem.empty()) {
    json.null();
  } else {
    json.value(problem);
  }
}

std::string as_text(const SystemInfo& system) {
  Table rows{
      {"headrace", system.version},
      {"cpu", fmt::format("{}, {} threads", system.cpu_instruction_set, system.cpu_threads)},
  };
  int index = 0;
  for (const SystemInfo::Gpu& gpu : system.gpus) {
    rows.push_back({to_string(Device::cuda(index++)),
                    fmt::format("{}, compute capability {}, {}", gpu.name, compute_capability(gpu),
                                format_bytes(gpu.memory_bytes))});
  }
  if (!system.cuda_problem.empty()) rows.push_back({"cuda", "not usable: " + system.cuda_problem});
  index = 0;
  for (const SystemInfo::VulkanDevice& device : system.vulkan_devices)
    rows.push_back({to_string(Device::vulkan(index++)), describe(device)});
  if (!system.vulkan_problem.empty())
    rows.push_back({"vulkan", "not usable: " + system.vulkan_problem});
  rows.push_back({"default device", to_string(default_device())});
  for (const SystemInfo::Library& library : system.libraries) {
    const char* gap = library.version.empty() ? "" : "  ";
    rows.push_back({library.name, library.version + gap + library.path});
  }
  rows.push_back({"ort library", ort_library()});
  return format_table(rows);
}

std::string as_json(const SystemInfo& system) {
  return json_line([&](JsonWriter& json) {
    json.key("version").value(system.version);
    json.key("cpu_instruction_set").value(system.cpu_instruction_set);
    json.key("cpu_threads").value(system.cpu_threads);
    json.key("gpus").objects(system.gpus, [&](const SystemInfo::Gpu& gpu) {
      json.key("name").value(gpu.name);
      json.key("compute_capability").value(compute_capability(gpu));
      json.key("memory_bytes").value(gpu.memory_bytes);
    });
    write_problem(json, "cuda_problem", system.cuda_problem);
    json.key("vulkan_devices")
        .objects(system.vulkan_devices, [&](const SystemInfo::VulkanDevice& device) {
          json.key("name").value(device.name);
          json.key("driver").value(device.driver);
          json.key("type").value(type_of(device));
          json.key("memory_bytes").value(device.memory_bytes);
          json.key("features").values(device.features);
          write_problem(json, "problem", device.problem);
        });
    write_problem(json, "vulkan_problem", system.vulkan_problem);
    json.key("default_device").value(to_string(default_device()));
    json.key("libraries").objects(system.libraries, [&](const SystemInfo::Library& library) {
      json.key("name").value(library.name);
      json.key("version").value(library.version);
      json.key("path").value(library.path);
    });
    json.key("ort_library").value(ort_library());
  });
}

}  // namespace

std::string info(Format format) {
  return format == Format::text ? as_text(system_info()) : as_json(system_info());
}

}  // namespace headrace::cli
