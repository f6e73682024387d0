#include "client.h"

#include <filesystem>
#include <fstream>
#include <future>
#include <iterator>
#include <optional>

namespace {

using namespace testing;

/// affine.onnx: y [rows, 2] = x * weight + bias, where weight is [2, 3] and bias may be given.
class Affine : public Test {
 protected:
  Ort::Session load() const { return {environment(), ORT_TSTR("affine.onnx"), options}; }

  Ort::SessionOptions options;
  Ort::AllocatorWithDefaultOptions allocator;
  Ort::Value x = tensor<float>({2, 2}, {1, 2, 3, 4});
  const std::vector<float> y{12, 16, 16, 22};
  const char *x_name = "x", *y_name = "y";
};

TEST_F(Affine, RunsFromAFileAndFromMemory) {
  options.SetIntraOpNumThreads(2).SetGraphOptimizationLevel(ORT_ENABLE_ALL).DisableMemPattern();
  std::ifstream file("affine.onnx", std::ios::binary);
  const std::string bytes(std::istreambuf_iterator<char>(file), {});
  Ort::Session from_file = load(),
               from_memory(environment(), bytes.data(), bytes.size(), options.Clone());
  EXPECT_EQ(elements(run(from_file, x)), y);
  EXPECT_THAT(run(from_memory, x).GetTensorTypeAndShapeInfo().GetShape(), ElementsAre(2, 2));
}

TEST_F(Affine, DescribesItself) {
  const Ort::Session session = load();
  EXPECT_THAT(session.GetInputNames(), ElementsAre("x"));
  EXPECT_THAT(session.GetOutputNames(), ElementsAre("y"));
  EXPECT_THAT(session.GetOverridableInitializerNames(), ElementsAre("bias"));
  const Ort::TypeInfo type = session.GetInputTypeInfo(0);
  EXPECT_EQ(type.GetONNXType(), ONNX_TYPE_TENSOR);
  const auto info = type.GetTensorTypeAndShapeInfo();
  EXPECT_EQ(info.GetElementType(), ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT);
  EXPECT_THAT(info.GetShape(), ElementsAre(-1, 2));
  EXPECT_THAT(info.GetSymbolicDimensions(), ElementsAre(StrEq("rows"), StrEq("")));
  EXPECT_THROW(session.GetInputTypeInfo(1), Ort::Exception);

  const Ort::ModelMetadata model = session.GetModelMetadata();
  EXPECT_STREQ(model.GetProducerNameAllocated(allocator).get(), "tests");
  EXPECT_STREQ(model.GetGraphNameAllocated(allocator).get(), "affine");
  EXPECT_EQ(model.GetVersion(), 7);
  EXPECT_STREQ(model.GetCustomMetadataMapKeysAllocated(allocator).at(0).get(), "labels");
  EXPECT_STREQ(model.LookupCustomMetadataMapAllocated("labels", allocator).get(), "a,b");
  EXPECT_EQ(model.LookupCustomMetadataMapAllocated("absent", allocator), nullptr);
}

TEST_F(Affine, WritesToTheCallersMemory) {
  std::array<float, 4> results{};
  const std::array<int64_t, 2> shape{2, 2};
  const auto host = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  Ort::Value output = Ort::Value::CreateTensor(host, results.data(), 4, shape.data(), 2);
  load().Run({}, &x_name, &x, 1, &y_name, &output, 1);
  EXPECT_THAT(results, ElementsAreArray(y));
  EXPECT_EQ(output.At<float>({1, 1}), 22);
  EXPECT_EQ(output.GetTensorSizeInBytes(), sizeof results);
  EXPECT_STREQ(output.GetTensorMemoryInfo().GetAllocatorName().c_str(), "Cpu");
  EXPECT_THAT([&] { Ort::Value::CreateTensor(host, results.data(), 3, shape.data(), 2); },
              fails_with(ORT_INVALID_ARGUMENT));
}

TEST_F(Affine, TakesOtherInitializersAndSizes) {
  std::array<float, 2> values{0, 1};
  const int64_t count = values.size();
  const Ort::Value weight =
      Ort::Value::CreateTensor(Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault),
                               values.data(), count, &count, 1);
  options.AddInitializer("weight", weight).AddFreeDimensionOverrideByName("rows", 2);
  Ort::Session session = load();
  EXPECT_THAT(session.GetInputTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape(),
              ElementsAre(2, 2));
  const std::array names{"x", "bias"};
  const std::array inputs{std::move(x), tensor<float>({1}, {100})};
  EXPECT_THAT(elements(session.Run({}, names.data(), inputs.data(), 2, &y_name, 1).at(0)),
              ElementsAre(100, 102, 100, 104));
}

TEST_F(Affine, RunsOnAListedDevice) {
  Ort::Env env(ORT_LOGGING_LEVEL_FATAL, "client");
  const std::vector<Ort::ConstEpDevice> devices = env.GetEpDevices();
  ASSERT_FALSE(devices.empty());
  EXPECT_STREQ(devices[0].EpName(), "CPUExecutionProvider");
  EXPECT_EQ(devices[0].Device().Type(), OrtHardwareDeviceType_CPU);
  EXPECT_EQ(devices[0].EpMetadata().GetValue("absent"), nullptr);
  options.AppendExecutionProvider_V2(env, {devices[0]}, Ort::KeyValuePairs());
  EXPECT_EQ(load().GetOutputCount(), 1);
}

TEST_F(Affine, RunsWithABinding) {
  Ort::Session session = load();
  Ort::IoBinding binding(session);
  binding.BindInput("x", x);
  binding.BindOutput("y", Ort::MemoryInfo("Cpu", OrtDeviceAllocator, 0, OrtMemTypeDefault));
  binding.SynchronizeInputs();
  session.Run({}, binding);
  binding.SynchronizeOutputs();
  EXPECT_THAT(binding.GetOutputNames(), ElementsAre("y"));
  EXPECT_EQ(elements(binding.GetOutputValues().at(0)), y);

  Ort::Value fetched = std::move(binding.GetOutputValues().at(0));
  *fetched.GetTensorMutableData<float>() = -1;
  session.Run({}, binding);
  EXPECT_EQ(elements(fetched), y);

  Ort::Allocator own(session, Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault));
  const std::array<int64_t, 2> shape{2, 2};
  const Ort::Value output = Ort::Value::CreateTensor<float>(own, shape.data(), 2);
  binding.ClearBoundOutputs();
  binding.BindOutput("y", output);
  session.Run({}, binding);
  EXPECT_EQ(elements(output), y);
}

TEST_F(Affine, GivesAnOutputAsOftenAsItIsNamed) {
  const std::array names{y_name, y_name};
  const std::vector<Ort::Value> outputs =
      load().Run({}, &x_name, &x, 1, names.data(), names.size());
  EXPECT_EQ(elements(outputs.at(0)), y);
  EXPECT_EQ(elements(outputs.at(1)), y);
}

TEST_F(Affine, RunsInTheBackground) {
  options.SetIntraOpNumThreads(2);
  Ort::Session session = load();
  Ort::Value output(nullptr);
  const Ort::RunOptions run_options;
  static std::promise<size_t> count;
  count = {};
  auto answer = count.get_future();
  session.RunAsync(
      run_options, &x_name, &x, 1, &y_name, &output, 1,
      [](void*, OrtValue**, size_t outputs, OrtStatus* status) {
        count.set_value(Ort::Status(status).IsOK() ? outputs : 0);
      },
      nullptr);
  EXPECT_EQ(answer.get(), 1);
  EXPECT_EQ(elements(output), y);
}

TEST_F(Affine, IsTerminatedUntilToldOtherwise) {
  Ort::Session session = load();
  Ort::RunOptions run_options;
  run_options.SetRunTag("tag").AddConfigEntry("key", "value").SetTerminate();
  EXPECT_STREQ(run_options.GetRunTag(), "tag");
  EXPECT_THAT([&] { run(session, x, run_options); }, fails_with(ORT_FAIL));
  EXPECT_EQ(elements(run(session, x, run_options.UnsetTerminate())), y);
}

TEST_F(Affine, WritesAProfile) {
  options.EnableProfiling(ORT_TSTR("trace"));
  Ort::Session session = load();
  run(session, x);
  std::ifstream file(session.EndProfilingAllocated(allocator).get());
  EXPECT_THAT(std::string(std::istreambuf_iterator<char>(file), {}), HasSubstr("model_run"));
  EXPECT_GT(session.GetProfilingStartTimeNs(), 0);
}

TEST_F(Affine, KeepsConfigurationEntries) {
  options.AddConfigEntry("session.intra_op.allow_spinning", "0");
  EXPECT_EQ(options.GetConfigEntry("session.intra_op.allow_spinning"), "0");
  EXPECT_FALSE(options.HasConfigEntry("absent"));
  EXPECT_THAT(Ort::GetAvailableProviders(), Contains("CPUExecutionProvider"));
}

TEST_F(Affine, ReportsMistakesWithTheirCodes) {
  EXPECT_THAT([&] { Ort::Session(environment(), ORT_TSTR("absent.onnx"), options); },
              fails_with(ORT_NO_SUCHFILE, "absent.onnx"));
  EXPECT_THAT([&] { Ort::Session(environment(), "Dear reader", 11, options); },
              fails_with(ORT_INVALID_PROTOBUF));
  Ort::Session session = load();
  EXPECT_THAT([&] { run(session, tensor<int32_t>({1, 2}, {1, 2})); },
              fails_with(ORT_INVALID_ARGUMENT));
  EXPECT_THAT([&] { run(session, tensor<float>({1, 3}, {1, 2, 3})); },
              fails_with(ORT_INVALID_ARGUMENT));
  y_name = "z";
  EXPECT_THAT([&] { session.Run({}, &x_name, &x, 1, &y_name, 1); },
              fails_with(ORT_INVALID_ARGUMENT, "z"));
}

TEST(Values, StringsGoInAndOut) {
  Ort::Session session(environment(), ORT_TSTR("strings.onnx"), Ort::SessionOptions());
  const int64_t count = 3;
  Ort::Value x = Ort::Value::CreateTensor(Ort::AllocatorWithDefaultOptions(), &count, 1,
                                          ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING);
  const std::array words{"wheel", "", "x"};
  x.FillStringTensor(words.data(), words.size());
  x.FillStringTensorElement("écluse", 2);
  const Ort::Value y = run(session, x);
  EXPECT_EQ(y.GetStringTensorElement(2), "écluse");
  std::string text(y.GetStringTensorDataLength(), ' ');
  std::array<size_t, 3> offsets{};
  y.GetStringTensorContent(text.data(), text.size(), offsets.data(), offsets.size());
  EXPECT_EQ(text, "wheelécluse");
  EXPECT_THAT(offsets, ElementsAre(0, 5, 5));
}

TEST(Values, ASequenceGoesInAndOut) {
  Ort::Session session(environment(), ORT_TSTR("sequence.onnx"), Ort::SessionOptions());
  EXPECT_EQ(
      session.GetInputTypeInfo(0).GetSequenceTypeInfo().GetSequenceElementType().GetONNXType(),
      ONNX_TYPE_TENSOR);
  std::vector<Ort::Value> items;
  items.push_back(tensor<float>({1}, {1}));
  items.push_back(tensor<float>({2}, {2, 3}));
  const Ort::Value y = run(session, Ort::Value::CreateSequence(items));
  EXPECT_FALSE(y.IsTensor());
  ASSERT_EQ(y.GetCount(), 1);
  EXPECT_THAT(elements(y.GetValue(0, Ort::AllocatorWithDefaultOptions())), ElementsAre(1));
}

TEST(Values, MapsComeOut) {
  Ort::Session session(environment(), ORT_TSTR("maps.onnx"), Ort::SessionOptions());
  const Ort::TypeInfo map =
      session.GetOutputTypeInfo(0).GetSequenceTypeInfo().GetSequenceElementType();
  EXPECT_EQ(map.GetMapTypeInfo().GetMapKeyType(), ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64);
  const Ort::AllocatorWithDefaultOptions allocator;
  const Ort::Value row = run(session, tensor<float>({1, 2}, {0.25, 0.75})).GetValue(0, allocator);
  EXPECT_THAT(elements<int64_t>(row.GetValue(0, allocator)), ElementsAre(4, 9));
  EXPECT_THAT(elements(row.GetValue(1, allocator)), ElementsAre(0.25, 0.75));
  const Ort::Value made = Ort::Value::CreateMap(tensor<int64_t>({1}, {1}), tensor<float>({1}, {2}));
  EXPECT_EQ(made.GetTypeInfo().GetONNXType(), ONNX_TYPE_MAP);
}

TEST(Values, FourBitElementsArePacked) {
  Ort::Session session(environment(), ORT_TSTR("int4.onnx"), Ort::SessionOptions());
  std::array<uint8_t, 2> packed{0xf1, 0x07};
  const int64_t count = 3;
  const Ort::Value x = Ort::Value::CreateTensor(
      Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault), packed.data(),
      packed.size(), &count, 1, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT4);
  const Ort::Value y = run(session, x);  // Twice each, saturated.
  EXPECT_EQ(static_cast<const uint8_t*>(y.GetTensorRawData())[0], 0xe2);
  EXPECT_EQ(static_cast<const uint8_t*>(y.GetTensorRawData())[1] & 15, 7);
}

TEST(Values, FourBitElementsArePackedIntoABoundBuffer) {
  Ort::Session session(environment(), ORT_TSTR("int4.onnx"), Ort::SessionOptions());
  const auto over = [](std::array<uint8_t, 2>& bytes) {
    const int64_t count = 3;
    return Ort::Value::CreateTensor(
        Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault), bytes.data(),
        bytes.size(), &count, 1, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT4);
  };
  std::array<uint8_t, 2> x{0xf1, 0x07};
  std::array<uint8_t, 2> y{};
  Ort::IoBinding binding(session);
  binding.BindInput("x", over(x));
  binding.BindOutput("y", over(y));
  session.Run({}, binding);
  EXPECT_EQ(y[0], 0xe2);
  EXPECT_EQ(y[1] & 15, 7);
  EXPECT_EQ(binding.GetOutputValues().at(0).GetTensorRawData(), y.data());
}

TEST(CustomOperators, ComeFromALibrary) {
  Ort::SessionOptions options;
  options.RegisterCustomOpsLibrary(std::filesystem::path("./" OPERATORS_FILE).c_str());
  Ort::Session session(environment(), ORT_TSTR("scale.onnx"), options);
  EXPECT_THAT(elements(run(session, tensor<float>({2}, {1, 2}))), ElementsAre(7, 14));
  EXPECT_THAT([&] { run(session, tensor({101}, std::vector<float>(101))); },
              fails_with(ORT_INVALID_ARGUMENT, "too many elements"));
}

// The first environment of a process settles these, so each has a process of its own.
TEST(Process, SharesThreadsAndLogsToTheCaller) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto scenario = [] {
    static int messages = 0;
    const auto log = [](void*, OrtLoggingLevel, const char*, const char*, const char*,
                        const char*) { ++messages; };
    const Ort::Env env(Ort::ThreadingOptions().SetGlobalIntraOpNumThreads(2), log, nullptr,
                       ORT_LOGGING_LEVEL_INFO, "client");
    Ort::SessionOptions options;
    options.DisablePerSessionThreads();
    Ort::Session session(env, ORT_TSTR("affine.onnx"), options);
    return elements(run(session, tensor<float>({1, 2}, {1, 2}))).at(1) == 16 && messages > 0;
  };
  EXPECT_EXIT(std::exit(scenario() ? 0 : 1), ExitedWithCode(0), "");
}

TEST(OnlyHeadrace, ANullPointerIsAnError) {
  EXPECT_THAT([] { Ort::ThrowOnError(Ort::GetApi().SessionGetInputCount(nullptr, nullptr)); },
              fails_with(ORT_INVALID_ARGUMENT, "SessionGetInputCount was given a null pointer"));
}

TEST(OnlyHeadrace, ForeignMemoryCanBeDescribedButNotUsed) {
  const Ort::MemoryInfo memory("WebGPU_Buf", OrtDeviceAllocator, 0, OrtMemTypeDefault);
  EXPECT_EQ(memory.GetDeviceType(), OrtMemoryInfoDeviceType_GPU);
  float element = 0;
  EXPECT_THAT([&] { Ort::Value::CreateTensor<float>(memory, &element, 1, nullptr, 0); },
              fails_with(ORT_INVALID_ARGUMENT, "there is no memory named 'WebGPU_Buf'"));
}

std::optional<Ort::Session> static_session;

TEST(OnlyHeadrace, AModelRunsFromAStaticDestructor) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto scenario = [] {
    std::atexit([] {
      if (elements(run(*static_session, tensor<float>({1, 2}, {1, 2}))).at(1) != 16) std::abort();
    });
    static_session.emplace(environment(), ORT_TSTR("affine.onnx"), Ort::SessionOptions());
    std::exit(0);
  };
  EXPECT_EXIT(scenario(), ExitedWithCode(0), IsEmpty());
}

}  // namespace
