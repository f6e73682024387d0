#include "npz.h"

#include <minizip/unzip.h>
#include <minizip/zip.h>

#include <algorithm>
#include <memory>

#include "encoding/utf8.h"
#include "reject.h"

namespace headrace::cli {
namespace {

constexpr std::string_view kSuffix = ".npy";
constexpr size_t kLargestTransfer = size_t{1} << 30;  // minizip counts bytes in an int.

NamedTensor read_current(unzFile archive, const std::string& path) {
  std::string name(UINT16_MAX, '\0');
  unz_file_info64 entry{};
  if (unzGetCurrentFileInfo64(archive, &entry, name.data(), name.size(), nullptr, 0, nullptr, 0) !=
          UNZ_OK ||
      unzOpenCurrentFile(archive) != UNZ_OK) {
    reject("'{}' is damaged, or compressed in a way that NumPy does not use", path);
  }
  name.resize(entry.size_filename);
  if (name.ends_with(kSuffix)) name.resize(name.size() - kSuffix.size());

  const std::string description = fmt::format("'{}' in '{}'", name, path);
  // Memory is taken for all that an entry claims, and deflate never packs tighter than this.
  constexpr uint64_t kTightest = 1032;
  if (entry.uncompressed_size / kTightest > std::filesystem::file_size(path)) {
    reject("{} is damaged: it claims {} bytes, more than the archive can hold", description,
           entry.uncompressed_size);
  }
  const auto read_next = [&](void* target, size_t count) {
    for (size_t done = 0; done < count;) {
      const int read = unzReadCurrentFile(archive, static_cast<char*>(target) + done,
                                          std::min(count - done, kLargestTransfer));
      if (read <= 0) reject("{} is damaged: it cannot be unpacked", description);
      done += read;
    }
  };
  const Tensor tensor = read_npy({description, entry.uncompressed_size, read_next});
  if (unzCloseCurrentFile(archive) != UNZ_OK) {
    reject("{} is damaged: its checksum is wrong", description);
  }
  return {name, tensor};
}

bool write_bytes(zipFile archive, const void* bytes, size_t count) {
  for (size_t done = 0; done < count; done += kLargestTransfer) {
    if (zipWriteInFileInZip(archive, static_cast<const char*>(bytes) + done,
                            std::min(count - done, kLargestTransfer)) != ZIP_OK) {
      return false;
    }
  }
  return true;
}

bool write_entry(zipFile archive, const NamedTensor& entry) {
  constexpr uLong kNameIsUtf8 = 1 << 11;
  const std::string name = entry.name + std::string(kSuffix), header = npy_header(entry.tensor);
  return zipOpenNewFileInZip4_64(archive, name.c_str(), nullptr, nullptr, 0, nullptr, 0, nullptr,
                                 /*method=*/0, /*level=*/0, /*raw=*/0, 0, 0, 0, nullptr, 0, 0,
                                 kNameIsUtf8, /*zip64=*/1) == ZIP_OK &&
         write_bytes(archive, header.data(), header.size()) &&
         write_bytes(archive, entry.tensor.data(), entry.tensor.byte_count()) &&
         zipCloseFileInZip(archive) == ZIP_OK;
}

}  // namespace

std::vector<NamedTensor> read_npz(const std::filesystem::path& path) {
  const std::unique_ptr<void, decltype(&unzClose)> archive(unzOpen64(path.string().c_str()),
                                                           unzClose);
  if (!archive) reject("'{}' is not an .npz archive with arrays, or is cut short", path.string());
  std::vector<NamedTensor> tensors;
  int status = unzGoToFirstFile(archive.get());
  for (; status == UNZ_OK; status = unzGoToNextFile(archive.get())) {
    tensors.push_back(read_current(archive.get(), path.string()));
  }
  if (status != UNZ_END_OF_LIST_OF_FILE) reject("'{}' is empty or damaged", path.string());
  return tensors;
}

bool fits_npz(std::string_view name) {
  return name.size() + kSuffix.size() <= UINT16_MAX && name.find('\0') == std::string_view::npos &&
         is_utf8(name) && fmt::format("/{}", name).find("/../") == std::string::npos;
}

bool write_npz(const std::filesystem::path& path, std::span<const NamedTensor> tensors) {
  zipFile archive = zipOpen64(path.string().c_str(), APPEND_STATUS_CREATE);
  if (archive == nullptr) return false;
  const bool written = std::ranges::all_of(
      tensors, [&](const NamedTensor& entry) { return write_entry(archive, entry); });
  return zipClose(archive, nullptr) == ZIP_OK && written;
}

}  // namespace headrace::cli
