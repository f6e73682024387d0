#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "model/tensors.h"

namespace headrace::server {

/// Memory that a client shares with the server. Requests that use it keep it open.
class Region {
 public:
  struct Description {
    std::string name;
    Device device;
    uint64_t size = 0;
    std::string key = {};  ///< Of system memory, as is the offset.
    uint64_t offset = 0;
  };

  explicit Region(Description description) : description_(std::move(description)) {}
  virtual ~Region() = default;

  const Description& description() const { return description_; }

  /// Both take a range that lies within the region.
  virtual Tensor read(uint64_t offset, uint64_t size, DType dtype, Shape shape) const = 0;
  virtual void write(uint64_t offset, const Tensor& plain) const = 0;

 private:
  const Description description_;
};

/// A checked range of a region.
struct SharedRange {
  std::shared_ptr<const Region> region;
  uint64_t offset = 0, size = 0;

  Tensor read(DType dtype, Shape shape) const;
  void write(const Tensor& tensor) const;
};

/// The registered regions. System and CUDA regions share one set of names.
class SharedMemory {
 public:
  static constexpr size_t kMostRegions = 4096;

  explicit SharedMemory(bool allowed) : allowed_(allowed) {}

  void register_system(const std::string& name, const std::string& key, uint64_t offset,
                       uint64_t size);
  void register_cuda(const std::string& name, std::string_view handle, int64_t gpu, uint64_t size);

  // For these two an empty name means all regions of the kind.
  void unregister(Device::Kind kind, const std::string& name);
  std::vector<Region::Description> describe(Device::Kind kind, const std::string& name) const;

  SharedRange range(const std::string& name, uint64_t offset, uint64_t size) const;

 private:
  void require_allowed() const;
  void require_vacant(const std::string& name) const;

  const bool allowed_;
  mutable std::mutex mutex_;
  std::map<std::string, std::shared_ptr<const Region>> regions_;
};

}  // namespace headrace::server
