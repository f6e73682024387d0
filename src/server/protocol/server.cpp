#include "protocol/server.h"

#include <utility>

#include "headrace/system.h"

namespace headrace::server {

Server::Server(Options given)
    : options(std::move(given)),
      log(options.log),
      pending_bytes(options.max_pending_bytes),
      repository(options.repository, log),
      shared_memory(options.allow_shared_memory),
      background(options.repository.load_threads) {}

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

std::optional<int64_t> parse_version(std::string_view text) {
  if (text.empty() || text == "-1") return std::nullopt;
  const std::optional<int64_t> version = parse_number<int64_t>(text);
  if (!version || *version < 0) reject("{} is not a version number", quote(text));
  return version;
}

}  // namespace headrace::server
