// Takes the place of this folder where processes cannot be handed sockets.
#include "python/instance.h"

namespace headrace::server::python {
namespace {

[[noreturn]] void refuse_python() { reject("Python models are served only on Linux"); }

}  // namespace

void Interpreters::choose_for(Launch& /*launch*/, std::string /*environment*/) { refuse_python(); }

class Worker {};

Starter::Starter(Launch launch, const Host& host) : launch_(std::move(launch)), host_(host) {}
Starter::~Starter() = default;

std::optional<std::string> Starter::auto_complete(const std::string& /*config_json*/) {
  refuse_python();
}

std::vector<std::unique_ptr<Instance>> Starter::start(
    const ModelConfig& /*config*/, const std::string& /*config_json*/,
    const std::vector<Placement>& /*placements*/) {
  refuse_python();
}

}  // namespace headrace::server::python
