// The public API, through its own headers alone.

#include <gmock/gmock.h>

#include <array>
#include <protozero/pbf_writer.hpp>

#include "headrace/headrace.h"

namespace headrace {
namespace {

using protozero::pbf_writer;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Property;
using testing::Throws;

// The numbers below are those of the fields in onnx.proto.
void declare_vector(pbf_writer value_info, const char* name) {
  value_info.add_string(1, name);
  pbf_writer type(value_info, 2), tensor(type, 1);
  tensor.add_int32(1, static_cast<int>(DType::f32));
  pbf_writer shape(tensor, 2);
  pbf_writer(shape, 1).add_string(2, "n");
}

void write_graph(pbf_writer graph, const char* op_type) {
  {
    pbf_writer node(graph, 1);
    node.add_string(1, "a");
    node.add_string(1, "b");
    node.add_string(2, "y");
    node.add_string(4, op_type);
  }
  declare_vector({graph, 11}, "a");
  declare_vector({graph, 11}, "b");
  declare_vector({graph, 12}, "y");
}

/// Loads y = op_type(a, b), on float32 vectors of any length.
Session load(const char* op_type = "Add") {
  std::string bytes;
  pbf_writer model(bytes);
  model.add_int64(1, 9);
  pbf_writer(model, 8).add_int64(2, 18);
  write_graph({model, 7}, op_type);
  return Session::from_bytes(std::as_bytes(std::span(bytes)));
}

auto fails_with(ErrorKind kind, const char* message) {
  return Throws<Error>(
      AllOf(Property(&Error::kind, kind), Property(&Error::what, HasSubstr(message))));
}

std::vector<float> values_of(const Tensor& tensor) {
  const Tensor host = copy_to(tensor, Device::cpu());
  return {host.elements<float>().begin(), host.elements<float>().end()};
}

class PublicApi : public testing::Test {
 protected:
  std::array<float, 3> a{1, 2, 3}, b{10, 20, 30};
  NamedTensors inputs{{"a", Tensor(DType::f32, {3}, a.data())},
                      {"b", Tensor(DType::f32, {3}, b.data())}};
};

TEST_F(PublicApi, DescribesTheModel) {
  const Session session = load();
  ASSERT_EQ(session.inputs().size(), 2U);
  EXPECT_EQ(session.inputs()[1].name, "b");
  EXPECT_EQ(session.outputs().at(0).shape.value().at(0).name, "n");
  EXPECT_THAT(session.inspect({{"a", {5}}, {"b", {5}}}).kernels.at(0).shape, ElementsAre(5));
}

TEST_F(PublicApi, OutputsOutliveTheSession) {
  const std::vector<Tensor> outputs = load().run(inputs);
  EXPECT_THAT(values_of(outputs.at(0)), ElementsAre(11, 22, 33));
}

TEST_F(PublicApi, KeepsTensorsOnTheDevice) {
  const Session session = load();
  inputs["a"] = session.run(inputs, {.output_device = session.device()}).at(0);
  EXPECT_EQ(inputs["a"].device(), session.device());
  EXPECT_THAT(values_of(session.run(inputs).at(0)), ElementsAre(21, 42, 63));
}

TEST_F(PublicApi, WritesToTheCallersBufferEvenIfItIsAnInput) {
  load().run(inputs, {.output_buffers = {{"y", inputs["a"]}}});
  EXPECT_THAT(a, ElementsAre(11, 22, 33));
}

TEST_F(PublicApi, ErrorsHaveAKindAndNameTheCause) {
  EXPECT_THAT([] { Session::from_file("absent.onnx"); },
              fails_with(ErrorKind::no_such_file, "absent.onnx"));
  EXPECT_THAT([&] { Session::from_bytes(std::as_bytes(std::span(a))); },
              fails_with(ErrorKind::not_onnx, "ONNX"));
  EXPECT_THAT([] { load("Frobnicate"); }, fails_with(ErrorKind::unsupported, "Frobnicate"));
  inputs["b"] = Tensor(DType::i32, {3});
  EXPECT_THAT([&] { load().run(inputs); },
              fails_with(ErrorKind::invalid_argument, "input 'b' has type int32"));
}

}  // namespace
}  // namespace headrace
