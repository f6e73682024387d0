#include "options.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "base/os/library.h"
#include "compat/operator_library.h"
#include "compat/optimized_model.h"
#include "compat/providers.h"
#include "gil.h"

namespace nb = nanobind;

namespace headrace::python {
namespace {

struct SharedThreadPool {
  std::shared_ptr<ThreadPool> pool;
};

struct OperatorLibrary {
  std::vector<CustomOperator> operators;
};

// Such a library is written against ONNX Runtime's C API, which `loader` implements.
OperatorLibrary load_operators(const std::filesystem::path& loader,
                               const std::filesystem::path& library) {
  using Load = decltype(&headrace_load_operator_library);
  const Load load = os::Library::open(loader).function<Load>("headrace_load_operator_library");
  OperatorLibrary loaded;
  load(library, loaded.operators);
  return loaded;
}

}  // namespace

void define_options(nb::module_& module) {
  nb::class_<SharedThreadPool>(module, "SharedThreadPool").def(nb::new_([](int count) {
    return SharedThreadPool{make_thread_pool(count)};
  }));
  module.def("fixes_addresses", &compat::fixes_addresses);
  module.def("all_providers", &compat::all_providers);
  module.def("available_providers", &compat::available_providers, nb::call_guard<ReleasedGil>());
  module.def("provider_of", &compat::provider_of);
  module.def("has_option", &compat::has_option);
  module.def("save_model", [](const nb::bytes& model, const std::filesystem::path& target,
                              const compat::ConfigEntries& config) {
    const auto bytes = std::as_bytes(std::span(model.c_str(), model.size()));
    without_gil([&] { compat::save_optimized_model(bytes, target, config); });
  });
  module.def("save_model",
             [](const std::filesystem::path& model, const std::filesystem::path& target,
                const compat::ConfigEntries& config) {
               without_gil([&] { compat::save_optimized_model(model, target, config); });
             });
  nb::class_<OperatorLibrary>(module, "OperatorLibrary").def(nb::new_(&load_operators));
  nb::class_<SessionOptions>(module, "SessionOptions")
      .def(nb::init<>())
      .def_rw("device", &SessionOptions::device)
      .def_rw("threads", &SessionOptions::threads)
      .def_rw("use_tf32", &SessionOptions::use_tf32)
      .def_rw("compile_ahead", &SessionOptions::compile_ahead)
      .def_rw("reference", &SessionOptions::reference)
      .def_rw("deterministic", &SessionOptions::deterministic)
      .def_rw("lanes", &SessionOptions::lanes)
      .def_rw("initializers", &SessionOptions::initializers)
      .def_rw("seed", &SessionOptions::seed)
      .def_rw("fixed_sizes", &SessionOptions::fixed_sizes)
      .def_prop_ro("stream",
                   [](const SessionOptions& self) -> std::optional<uintptr_t> {
                     if (!self.stream) return std::nullopt;
                     return reinterpret_cast<uintptr_t>(*self.stream);
                   })
      .def("share", [](SessionOptions& self,
                       const SharedThreadPool& shared) { self.thread_pool = shared.pool; })
      .def("add_operators",
           [](SessionOptions& self, const OperatorLibrary& library) {
             self.custom_operators.insert(self.custom_operators.end(), library.operators.begin(),
                                          library.operators.end());
           })
      .def("apply_provider",
           [](SessionOptions& self, std::string_view provider,
              const compat::ConfigEntries& settings) {
             compat::apply_provider(provider, settings, self);
           })
      .def("apply_config", [](SessionOptions& self, const compat::ConfigEntries& entries) {
        compat::apply_session_config(entries, self);
      });
}

}  // namespace headrace::python
