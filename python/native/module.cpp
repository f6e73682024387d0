// headrace._native: the C++ API as it is. The package's Python files give it ONNX Runtime's shape.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "arrays.h"
#include "binding.h"
#include "gil.h"
#include "headrace/headrace.h"
#include "options.h"
#include "owners.h"
#include "running.h"

namespace nb = nanobind;

namespace headrace::python {
namespace {

const char* exception_name(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::no_such_file: return "NoSuchFile";
    case ErrorKind::not_onnx: return "InvalidProtobuf";
    case ErrorKind::invalid_model: return "InvalidGraph";
    case ErrorKind::unsupported: return "NotImplemented";
    case ErrorKind::invalid_argument: return "InvalidArgument";
    case ErrorKind::device: return "EPFail";
    case ErrorKind::out_of_memory:
    case ErrorKind::cancelled: return "Fail";
    case ErrorKind::internal: break;
  }
  return "RuntimeException";
}

void translate(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    // Messages quote paths and names from the model, which need not be UTF-8.
    const nb::object message = nb::bytes(error.what()).attr("decode")("utf-8", "backslashreplace");
    const nb::object type =
        nb::module_::import_("headrace.errors").attr(exception_name(error.kind()));
    PyErr_SetObject(type.ptr(), message.ptr());
  }
}

TensorInfo describe(const Tensor& value) {
  TensorInfo info{"", value.dtype(), std::nullopt};
  if (value.dtype() == DType::map)
    info.contents = {describe(value.keys()), describe(value.values())};
  if (value.dtype() == DType::sequence)
    info.contents = {describe(value.items().empty() ? Tensor::none() : value.items().front())};
  return info;
}

Tensor at_address(DType dtype, std::vector<int64_t> shape, uintptr_t address, Device device,
                  nb::handle owner) {
  // Unlike a plain reference, an array takes the GIL when it is dropped.
  const auto kept = owner.is_none() ? nullptr
                                    : make_owner<nb::ndarray<>>(nullptr, 0, nullptr, owner, nullptr,
                                                                nb::dtype<uint8_t>());
  return {dtype, std::move(shape), reinterpret_cast<void*>(address), device, kept};
}

// A model's text need not be UTF-8.
nb::object text(const std::string& bytes) {
  return nb::steal(PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "surrogateescape"));
}

// But no `str` could ask for an input or output whose name is not.
nb::object name_of(const TensorInfo& info) {
  PyObject* name = PyUnicode_DecodeUTF8(info.name.data(), std::ssize(info.name), "strict");
  if (name != nullptr) return nb::steal(name);
  PyErr_Clear();
  throw Error(ErrorKind::invalid_model,
              "the name of the input or output '" + info.name + "' is not UTF-8");
}

nb::tuple metadata_of(const Session& session) {
  const ModelMetadata& model = session.metadata();
  nb::dict properties;
  for (const auto& [key, value] : model.properties) properties[text(key)] = text(value);
  return nb::make_tuple(text(model.producer_name), text(model.graph_name),
                        text(model.graph_description), text(model.domain), text(model.description),
                        model.version, properties);
}

void define_tensors(nb::module_& module) {
  nb::class_<Device>(module, "Device")
      .def_static("cpu", &Device::cpu)
      .def_static("cuda", &Device::cuda)
      .def_static("vulkan", &Device::vulkan)
      .def_prop_ro("is_cpu", [](Device device) { return device == Device::cpu(); })
      .def_prop_ro("is_cuda", [](Device device) { return device.kind == Device::Kind::cuda; })
      .def_ro("index", &Device::index);

  nb::class_<Tensor>(module, "Tensor")
      .def_static("borrow", &borrow)
      .def_static("at_address", &at_address, nb::arg(), nb::arg(), nb::arg(), nb::arg(),
                  nb::arg().none())
      .def("describe", &describe)
      .def_prop_ro("dtype", &Tensor::dtype)
      .def_prop_ro("shape", &Tensor::shape)
      .def_prop_ro("device", &Tensor::device)
      .def_prop_ro("address",
                   [](const Tensor& tensor) { return reinterpret_cast<uintptr_t>(tensor.data()); })
      .def("copy_to", &copy_to, nb::call_guard<ReleasedGil>())
      .def("numpy", &to_numpy);
  module.def("copy", &copy, nb::call_guard<ReleasedGil>());
  module.def(
      "synchronize",
      [](Device device, std::optional<uintptr_t> stream) {
        synchronize(device, stream ? std::optional(as_stream(*stream)) : std::nullopt);
      },
      nb::arg(), nb::arg().none(), nb::call_guard<ReleasedGil>());
}

void define_descriptions(nb::module_& module) {
  nb::class_<Extent>(module, "Extent")
      .def_ro("size", &Extent::size)
      .def_prop_ro("name", [](const Extent& self) { return text(self.name); });
  nb::class_<TensorInfo>(module, "TensorInfo")
      .def_prop_ro("name", &name_of)
      .def_ro("dtype", &TensorInfo::dtype)
      .def_ro("shape", &TensorInfo::shape)
      .def_ro("contents", &TensorInfo::contents)
      .def_ro("optional", &TensorInfo::optional);
  nb::class_<PlanReport::Kernel>(module, "Kernel")
      .def_ro("operation", &PlanReport::Kernel::operation)
      .def_prop_ro("node", [](const PlanReport::Kernel& self) { return text(self.node); })
      .def_prop_ro("dtype", [](const PlanReport::Kernel& self) { return to_string(self.dtype); })
      .def_ro("shape", &PlanReport::Kernel::shape);
  nb::class_<PlanReport>(module, "PlanReport")
      .def_ro("kernels", &PlanReport::kernels)
      .def_ro("scratch_bytes", &PlanReport::scratch_bytes)
      .def_ro("weight_bytes", &PlanReport::weight_bytes)
      .def_ro("complete", &PlanReport::complete);
  nb::class_<MemoryUsage>(module, "MemoryUsage")
      .def_ro("weights", &MemoryUsage::weights)
      .def_ro("arenas", &MemoryUsage::arenas)
      .def_ro("workspaces", &MemoryUsage::workspaces)
      .def_ro("outputs", &MemoryUsage::outputs)
      .def_prop_ro("total", &MemoryUsage::total);
  nb::class_<SessionStatistics>(module, "SessionStatistics")
      .def_ro("programs_compiled", &SessionStatistics::programs_compiled)
      .def_ro("plans_made", &SessionStatistics::plans_made);
}

void define_sessions(nb::module_& module) {
  nb::class_<Session>(module, "Session")
      .def_static("from_file", &Session::from_file, nb::call_guard<ReleasedGil>())
      .def_static("from_bytes",
                  [](const nb::bytes& model, const SessionOptions& options) {
                    const auto bytes = std::as_bytes(std::span(model.c_str(), model.size()));
                    return without_gil([&] { return Session::from_bytes(bytes, options); });
                  })
      .def_prop_ro("inputs", &Session::inputs)
      .def_prop_ro("outputs", &Session::outputs)
      .def_prop_ro("device", &Session::device)
      .def_prop_ro("defaulted_inputs", &Session::defaulted_inputs)
      .def("metadata", &metadata_of)
      .def("prepare", &Session::prepare, nb::call_guard<ReleasedGil>())
      .def("memory", &Session::memory)
      .def("release_arenas", &Session::release_arenas, nb::call_guard<ReleasedGil>())
      .def("release_memory", &Session::release_memory, nb::call_guard<ReleasedGil>())
      .def("inspect", &Session::inspect, nb::call_guard<ReleasedGil>())
      .def("statistics", &Session::statistics);
}

bool vulkan_is_software() {
  const auto devices = system_info(Device::Kind::vulkan).vulkan_devices;
  return !devices.empty() && devices.front().type == SystemInfo::VulkanDevice::Type::software;
}

void define_module(nb::module_& module) {
  // A session that is still referenced at exit is no fault.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  nb::module_::import_("atexit").attr("register")(
      nb::cpp_function(&stop_destroying, nb::call_guard<ReleasedGil>()));
  module.attr("version") = HEADRACE_VERSION;
  module.def(
      "cuda_problem", [] { return system_info(Device::Kind::cuda).cuda_problem; },
      nb::call_guard<ReleasedGil>());
  module.def(
      "vulkan_problem", [] { return system_info(Device::Kind::vulkan).vulkan_problem; },
      nb::call_guard<ReleasedGil>());
  module.def("vulkan_is_software", &vulkan_is_software, nb::call_guard<ReleasedGil>());
  define_values(module);
  define_tensors(module);
  define_descriptions(module);
  define_options(module);
  define_sessions(module);
  define_running(module);
  define_binding(module);
}

}  // namespace
}  // namespace headrace::python

NB_MODULE(_native, module) { headrace::python::define_module(module); }
