// The numbers below are those of the fields in onnx.proto.
#include "support/models.h"

#include <algorithm>
#include <cctype>
#include <protozero/pbf_writer.hpp>

#include "base/text.h"
#include "support/runner.h"

namespace headrace::test {
namespace {

using protozero::pbf_writer;

void declare(pbf_writer value_info, const std::string& name, DType dtype,
             const ModelWriter::Names& axes) {
  value_info.add_string(1, name);
  pbf_writer type(value_info, 2), tensor(type, 1);
  tensor.add_int32(1, static_cast<int>(dtype));
  std::string shape;
  for (const std::string& axis : axes) {
    pbf_writer dimensions(shape), dimension(dimensions, 1);
    std::isdigit(axis[0]) != 0 ? dimension.add_int64(1, std::stoll(axis))
                               : dimension.add_string(2, axis);
  }
  tensor.add_message(2, shape);
}

int64_t shift_of(const Chain& chain, int tower, int layer) {
  return (1 + layer + tower * chain.depth) % chain.width;
}

}  // namespace

ModelWriter& ModelWriter::input(const std::string& name, DType dtype, const Names& shape) {
  pbf_writer graph(graph_);
  declare({graph, 11}, name, dtype, shape);
  return *this;
}

ModelWriter& ModelWriter::output(const std::string& name, DType dtype, const Names& shape) {
  pbf_writer graph(graph_);
  declare({graph, 12}, name, dtype, shape);
  return *this;
}

ModelWriter& ModelWriter::weight(const std::string& name, const Tensor& tensor) {
  pbf_writer graph(graph_), proto(graph, 5);
  for (const int64_t size : tensor.shape()) proto.add_int64(1, size);
  proto.add_int32(2, static_cast<int>(tensor.dtype()));
  proto.add_string(8, name);
  proto.add_bytes(9, static_cast<const char*>(tensor.data()), tensor.byte_count());
  return *this;
}

ModelWriter& ModelWriter::node(const std::string& op, const Names& inputs, const Names& outputs,
                               const Attributes& attributes) {
  pbf_writer graph(graph_), node(graph, 1);
  for (const std::string& name : inputs) node.add_string(1, name);
  for (const std::string& name : outputs) node.add_string(2, name);
  node.add_string(3, outputs.front());
  const size_t dot = op.rfind('.');
  node.add_string(4, op.substr(dot + 1));
  if (dot != std::string::npos) node.add_string(7, domains_.emplace_back(op.substr(0, dot)));
  for (const auto& [name, value] : attributes) {
    pbf_writer attribute(node, 5);
    attribute.add_string(1, name);
    if (const auto* real = std::get_if<float>(&value)) {
      attribute.add_float(2, *real), attribute.add_int32(20, 1);
    } else if (const auto* integer = std::get_if<int64_t>(&value)) {
      attribute.add_int64(3, *integer), attribute.add_int32(20, 2);
    } else {
      attribute.add_string(4, std::get<std::string>(value)), attribute.add_int32(20, 3);
    }
  }
  return *this;
}

std::string ModelWriter::bytes() const {
  std::string bytes;
  pbf_writer model(bytes);
  model.add_int64(1, 9);
  pbf_writer(model, 8).add_int64(2, 18);
  for (const std::string& domain : domains_) {
    pbf_writer opset(model, 8);
    opset.add_string(1, domain);
    opset.add_int64(2, 1);
  }
  model.add_message(7, graph_);
  return bytes;
}

Session ModelWriter::load(const SessionOptions& options) const {
  const std::string model = bytes();
  return Session::from_bytes(std::as_bytes(std::span(model)), options);
}

ModelWriter Chain::model() const {
  ModelWriter writer;
  writer.input("x", DType::f32, {"n", std::to_string(width)});
  writer.weight("one", vector_of<float>(DType::f32, {1}));
  ModelWriter::Names ends;
  for (int tower = 0; tower < towers; ++tower) {
    std::string last = "x";
    for (int layer = 0; layer < depth; ++layer) {
      const Tensor rotation(DType::f32, {width, width});
      std::ranges::fill(rotation.elements<float>(), 0);
      for (int64_t i = 0; i < width; ++i)
        rotation.elements<float>()[i * width + (i + shift_of(*this, tower, layer)) % width] = 1;
      const std::string name = text("{}.{}", tower, layer);
      writer.weight("w" + name, rotation).node("MatMul", {last, "w" + name}, {"turn" + name});
      last = "raise" + name;
      writer.node("Add", {"turn" + name, "one"}, {last});
    }
    ends.push_back(last);
  }
  return writer.node("Sum", ends, {"y"}).output("y", DType::f32, {"n", std::to_string(width)});
}

Tensor Chain::input(int64_t rows, int seed) const {
  Tensor x(DType::f32, {rows, width});
  int64_t next = seed;
  for (float& element : x.elements<float>()) element = static_cast<float>(next++ * 7 % 101);
  return x;
}

std::vector<float> Chain::expected(const Tensor& x) const {
  const std::vector<float> values = values_of(x);
  std::vector<float> sums(values.size());
  for (int tower = 0; tower < towers; ++tower) {
    int64_t shift = 0;
    for (int layer = 0; layer < depth; ++layer) shift += shift_of(*this, tower, layer);
    for (int64_t i = 0; i < std::ssize(values); ++i)
      sums[i / width * width + (i + shift) % width] += values[i] + static_cast<float>(depth);
  }
  return sums;
}

ModelWriter lookup_model() {
  return ModelWriter()
      .input("ids", DType::i64, {"n"})
      .weight("table", vector_of<float>(DType::f32, {0, 10, 20, 30, 40, 50, 60, 70, 80, 90}))
      .node("Gather", {"table", "ids"}, {"y"})
      .output("y", DType::f32, {"n"});
}

std::vector<float> values_of(const Tensor& tensor) {
  const Tensor host = copy_to(tensor, Device::cpu());
  return {host.elements<float>().begin(), host.elements<float>().end()};
}

std::string OnEachDevice::name_of(const testing::TestParamInfo<Device::Kind>& test) {
  const std::string name = to_string(Device{test.param, 0});
  return name.substr(0, name.find(':'));
}

void OnEachDevice::SetUp() {
  if (GetParam() == Device::Kind::cpu) return;
  const bool is_cuda = GetParam() == Device::Kind::cuda;
  if (const std::string why =
          missing_device(is_cuda ? BackendKind::cuda_tf32 : BackendKind::vulkan);
      !why.empty())
    GTEST_SKIP() << why;
}

}  // namespace headrace::test
