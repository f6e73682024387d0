// ONNX models for tests of the public API.
#pragma once

#include <gmock/gmock.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "headrace/headrace.h"

namespace headrace::test {

/// Writes a model of opset 18. An operator named "domain.Type" is of that domain.
class ModelWriter {
 public:
  using Names = std::vector<std::string>;
  using Attributes = std::map<std::string, std::variant<int64_t, float, std::string>>;

  /// An axis is a number or a name.
  ModelWriter& input(const std::string& name, DType dtype, const Names& shape);
  ModelWriter& output(const std::string& name, DType dtype, const Names& shape);
  ModelWriter& weight(const std::string& name, const Tensor& tensor);
  /// The node is named after its first output.
  ModelWriter& node(const std::string& op, const Names& inputs, const Names& outputs,
                    const Attributes& attributes = {});

  std::string bytes() const;
  Session load(const SessionOptions& options = {}) const;

 private:
  std::string graph_;
  Names domains_;
};

/// `y = x [n, width]` after `depth` matmuls, on each of `towers` branches that are then summed.
/// All values are small integers, so that the results are exact at any precision.
struct Chain {
  int64_t width = 64;
  int depth = 4;
  int towers = 1;

  ModelWriter model() const;
  Tensor input(int64_t rows, int seed = 0) const;
  std::vector<float> expected(const Tensor& x) const;
};

/// `y = table[ids]`, where element `i` of the table of ten is `10 * i`.
ModelWriter lookup_model();

template <class T>
Tensor vector_of(DType dtype, const std::vector<T>& values) {
  Tensor tensor(dtype, {std::ssize(values)});
  std::ranges::copy(values, tensor.elements<T>().begin());
  return tensor;
}

/// Of float32, on any device.
std::vector<float> values_of(const Tensor& tensor);

inline auto fails_with(ErrorKind kind, const std::string& message) {
  using namespace testing;
  return Throws<Error>(
      AllOf(Property(&Error::kind, kind), Property(&Error::what, HasSubstr(message))));
}

/// For tests that run on the CPU and on each kind of GPU.
class OnEachDevice : public testing::TestWithParam<Device::Kind> {
 public:
  static std::string name_of(const testing::TestParamInfo<Device::Kind>& test);

 protected:
  void SetUp() override;

  static Device device() { return {GetParam(), 0}; }
};

#define RUN_ON_EACH_DEVICE(Suite)                                                                  \
  INSTANTIATE_TEST_SUITE_P(                                                                        \
      Device, Suite, testing::Values(Device::Kind::cpu, Device::Kind::cuda, Device::Kind::vulkan), \
      OnEachDevice::name_of)

}  // namespace headrace::test
