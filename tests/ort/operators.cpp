// A library of custom operators, as one is written for ONNX Runtime.
#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>
#include <onnxruntime_lite_custom_op.h>

#include "base/os/library.h"
#include "base/os/names.h"
#include "headrace/error.h"

namespace {

/// y = factor * x, plus an optional offset.
struct Scale {
  Scale(const OrtApi* /*api*/, const OrtKernelInfo* info)
      : factor(Ort::ConstKernelInfo(info).GetAttribute<float>("factor")) {}

  Ort::Status Compute(const Ort::Custom::Tensor<float>& x,
                      std::optional<const Ort::Custom::Tensor<float>*> offset,
                      Ort::Custom::Tensor<float>& y) {
    if (x.NumberOfElement() > 100) return {"too many elements", ORT_INVALID_ARGUMENT};
    float* results = y.Allocate(x.Shape());
    for (int64_t i = 0; i < x.NumberOfElement(); ++i)
      results[i] = factor * x.Data()[i] + (offset ? (*offset)->Data()[0] : 0);
    return Ort::Status(nullptr);
  }

  float factor;
};

/// On CUDA: x without its first `skip` elements, a number that it wants on the host.
struct TailKernel {
  void Compute(OrtKernelContext* raw) const {
    Ort::KernelContext context(raw);
    const int64_t skip = *context.GetInput(1).GetTensorData<int64_t>();
    const int64_t count = context.GetInput(0).GetTensorTypeAndShapeInfo().GetShape()[0] - skip;
    if (copy(context.GetOutput(0, {count}).GetTensorMutableRawData(),
             context.GetInput(0).GetTensorData<float>() + skip, count * sizeof(float),
             context.GetGPUComputeStream()) != 0)
      throw Ort::Exception("the copy failed", ORT_FAIL);
  }

  using Copy = int (*)(void*, const void*, size_t, void*);
  Copy copy =
      headrace::os::Library::open(headrace::os::kNames.cuda_driver).function<Copy>("cuMemcpyAsync");
};

struct Tail : Ort::CustomOpBase<Tail, TailKernel> {
  static void* CreateKernel(const OrtApi& /*api*/, const OrtKernelInfo* /*info*/) {
    return new TailKernel;
  }
  static const char* GetName() { return "Tail"; }
  static const char* GetExecutionProviderType() { return "CUDAExecutionProvider"; }
  static size_t GetInputTypeCount() { return 2; }
  static ONNXTensorElementDataType GetInputType(size_t index) {
    return index == 0 ? ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT : ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64;
  }
  static OrtMemType GetInputMemoryType(size_t index) {
    return index == 0 ? OrtMemTypeDefault : OrtMemTypeCPUInput;
  }
  static size_t GetOutputTypeCount() { return 1; }
  static ONNXTensorElementDataType GetOutputType(size_t /*index*/) { return GetInputType(0); }
};

}  // namespace

extern "C" HEADRACE_API OrtStatus* RegisterCustomOps(OrtSessionOptions* options,
                                                     const OrtApiBase* base) {
  Ort::InitApi(base->GetApi(ORT_API_VERSION));
  // Made anew and never freed, since one process loads this into both runtimes.
  Ort::CustomOpDomain& domain = *new Ort::CustomOpDomain("com.example");
  domain.Add(Ort::Custom::CreateLiteCustomOp<Scale>("Scale", "CPUExecutionProvider"));
  domain.Add(new Tail);
  Ort::UnownedSessionOptions(options).Add(domain);
  return nullptr;
}
