#include "headrace/save.h"

#include "base/os/file.h"
#include "onnx/save.h"

namespace headrace {

namespace fs = std::filesystem;

void save_model(const ModelFileOrBytes& source, const fs::path& target,
                const SaveOptions& options) {
  const fs::path data_file =
      options.data_file.empty() ? target.filename().concat(".data") : options.data_file;
  if (const auto* bytes = std::get_if<std::span<const std::byte>>(&source)) {
    std::optional<onnx::DataFolder> folder;
    if (options.external_data_folder) folder.emplace(*options.external_data_folder, "");
    onnx::save({reinterpret_cast<const char*>(bytes->data()), bytes->size()}, folder, target,
               data_file);
    return;
  }
  const auto& path = std::get<fs::path>(source);
  std::error_code missing;
  if (fs::equivalent(path, target, missing)) return;
  const onnx::DataFolder folder(options.external_data_folder.value_or(path.parent_path()), path);
  onnx::save(os::File(path).read_all(), folder, target, data_file);
}

}  // namespace headrace
