// The client knows nothing of headrace. It runs in a folder that holds its models.
#pragma once

#include <gmock/gmock.h>
#include <onnxruntime_cxx_api.h>

#include <array>
#include <vector>

inline const Ort::Env& environment() {
  static const Ort::Env env(ORT_LOGGING_LEVEL_FATAL, "client");
  return env;
}

template <class T>
Ort::Value tensor(const std::vector<int64_t>& shape, const std::vector<T>& values) {
  Ort::Value value =
      Ort::Value::CreateTensor<T>(Ort::AllocatorWithDefaultOptions(), shape.data(), shape.size());
  std::copy(values.begin(), values.end(), value.GetTensorMutableData<T>());
  return value;
}

template <class T = float>
std::vector<T> elements(const Ort::Value& value) {
  const T* first = value.GetTensorData<T>();
  return {first, first + value.GetTensorTypeAndShapeInfo().GetElementCount()};
}

/// Of a model from x to y.
inline Ort::Value run(Ort::Session& session, const Ort::Value& x,
                      const Ort::RunOptions& options = Ort::RunOptions()) {
  const char *input = "x", *output = "y";
  return std::move(session.Run(options, &input, &x, 1, &output, 1).at(0));
}

inline auto fails_with(OrtErrorCode code, const char* message = "") {
  using namespace testing;
  return Throws<Ort::Exception>(AllOf(Property(&Ort::Exception::GetOrtErrorCode, code),
                                      Property(&Ort::Exception::what, HasSubstr(message))));
}
