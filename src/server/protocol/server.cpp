#include "protocol/server.h"

#include <utility>

#include "headrace/system.h"

namespace headrace::server {

Server::Server(Options given)
    : options(std::move(given)),
      log(options.log),
      pending_bytes(options.max_pending_bytes),
      tracer(options.trace, log),
      repository(options.repository, log, pending_bytes, custom_metrics),
      shared_memory(options.allow_shared_memory),
      background(options.repository.load_threads) {
  if (loads_on_demand()) on_demand.emplace(options.repository, repository);
}

bool Server::is_live() const {
  for (const ModelPtr& model : repository.catalog().models()) {
    for (const Session& session : model->sessions()) {
      if (!device_problem(session.device()).empty()) return false;
    }
  }
  return true;
}

bool Server::is_ready() const {
  return !leaving && is_live() && (!options.strict_readiness || repository.catalog().all_ready());
}

void Server::run_in_background(std::function<void()> task) {
  constexpr size_t kMostWaiting = 1024;
  if (draining) refuse(Status::unavailable, "the server is shutting down");
  if (background.waiting() >= kMostWaiting) {
    refuse(Status::unavailable, "{} repository calls are waiting already", kMostWaiting);
  }
  background.post(std::move(task));
}

void Server::when_loaded(const std::string& model, OnDemand::Call call) {
  if (draining) return call(std::nullopt);
  ++inferences_in_flight;
  const std::shared_ptr<void> in_flight(nullptr, [this](void*) { --inferences_in_flight; });
  on_demand.value().when_loaded(
      model, [in_flight, call = std::move(call)](const auto& failure) { call(failure); });
}

std::optional<int64_t> parse_version(std::string_view text) {
  if (text.empty() || text == "-1") return std::nullopt;
  const std::optional<int64_t> version = parse_number<int64_t>(text);
  if (!version || *version < 0) reject("{} is not a version number", quote(text));
  return version;
}

}  // namespace headrace::server
