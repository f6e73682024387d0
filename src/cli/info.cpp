#include <fmt/format.h>

#include "commands.h"
#include "headrace/system.h"
#include "report.h"

namespace headrace::cli {
namespace {

std::string compute_capability(const SystemInfo::Gpu& gpu) {
  return fmt::format("{}.{}", gpu.compute_capability / 10, gpu.compute_capability % 10);
}

std::string ort_library() { return ort_folder() / "libonnxruntime.so.1"; }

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
  for (const SystemInfo::Library& library : system.libraries) {
    rows.push_back({library.name, fmt::format("{}  {}", library.version, library.path)});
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
    json.key("cuda_problem");
    if (system.cuda_problem.empty()) {
      json.null();
    } else {
      json.value(system.cuda_problem);
    }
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
