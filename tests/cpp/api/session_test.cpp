// The public API, through its own headers alone.

#include <array>

#include "support/models.h"

namespace headrace::test {
namespace {

using testing::ElementsAre;

/// Loads y = op_type(a, b), on float32 vectors of any length.
Session load(const char* op_type = "Add") {
  return ModelWriter()
      .input("a", DType::f32, {"n"})
      .input("b", DType::f32, {"n"})
      .node(op_type, {"a", "b"}, {"y"})
      .output("y", DType::f32, {"n"})
      .load();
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
}  // namespace headrace::test
