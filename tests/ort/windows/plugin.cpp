// A plugin whose static objects hold a model. Windows makes and destroys those under the loader's
// lock, where no thread can start or end.
#include <onnxruntime_cxx_api.h>

#include <cstdlib>
#include <vector>

namespace {

constexpr int64_t kRows = 200'000;  // Enough to be shared among threads.
constexpr const char *kInput = "x", *kOutput = "y";

class Model {
 public:
  Model() { run(); }
  ~Model() { run(); }

  void run() {
    const Ort::Value y = std::move(session_.Run({}, &kInput, &x_, 1, &kOutput, 1).at(0));
    if (y.GetTensorData<float>()[2 * kRows - 1] != 16) std::abort();
  }

 private:
  static Ort::SessionOptions with_three_threads() {
    Ort::SessionOptions options;
    options.SetIntraOpNumThreads(3);
    return options;
  }

  static Ort::Value ones_and_twos() {
    const std::vector<int64_t> shape{kRows, 2};
    Ort::Value x = Ort::Value::CreateTensor<float>(Ort::AllocatorWithDefaultOptions(), shape.data(),
                                                   shape.size());
    for (int64_t i = 0; i < 2 * kRows; ++i) x.GetTensorMutableData<float>()[i] = 1 + i % 2;
    return x;
  }

  Ort::Env env_{ORT_LOGGING_LEVEL_FATAL, "plugin"};
  Ort::Session session_{env_, L"affine.onnx", with_three_threads()};
  Ort::Value x_ = ones_and_twos();
};

Model model;

}  // namespace

extern "C" __declspec(dllexport) void run_model() { model.run(); }
