#include "support/metric_registry.h"

#include <cctype>

#include "support/failure.h"

namespace headrace::server {
namespace {

bool is_identifier(std::string_view name, std::string_view punctuation) {
  const auto is_allowed = [&](unsigned char letter) {
    return std::isalnum(letter) != 0 || punctuation.find(letter) != std::string_view::npos;
  };
  return !name.empty() && (name.front() < '0' || name.front() > '9') &&
         std::ranges::all_of(name, is_allowed);
}

void check(const MetricRegistry::Family& family, const MetricRegistry::Labels& labels) {
  if (!is_identifier(family.name, "_:")) reject("{} cannot name a metric", quote(family.name));
  for (const char* prefix : {"nv_inference_", "nv_cache_", "nv_cpu_", "nv_gpu_", "nv_energy_"}) {
    if (family.name.starts_with(prefix)) reject("metrics named {}* are the server's own", prefix);
  }
  for (const auto& [name, value] : labels) {
    const bool is_taken = name == "le" && family.kind == MetricRegistry::Kind::histogram;
    if (!is_identifier(name, "_") || is_taken) reject("{} cannot name a label", quote(name));
  }
}

}  // namespace

std::shared_ptr<MetricRegistry::Metric> MetricRegistry::find_or_add(
    const Family& family, const Labels& labels, const std::vector<double>& buckets) {
  check(family, labels);
  if (!are_bucket_bounds(buckets)) reject("the buckets of {} do not ascend", quote(family.name));
  const std::scoped_lock lock(mutex_);
  auto& members = families_[family.name];
  // The members that are alive are of one kind, so the first speaks for all.
  while (!members.empty()) {
    if (const std::shared_ptr<Metric> first = members.begin()->second.lock()) {
      if (first->family.kind == family.kind) break;
      reject("there is already a metric {}, of another kind", quote(family.name));
    }
    members.erase(members.begin());
  }
  std::shared_ptr<Metric> metric = members[labels].lock();
  if (!metric) {
    metric = std::make_shared<Metric>(family, labels);
    metric->values.histogram = Histogram(buckets);
    members[labels] = metric;
  }
  return metric;
}

void MetricRegistry::for_each(const std::function<void(const Metric&)>& visit) const {
  const std::scoped_lock lock(mutex_);
  for (auto& [name, members] : families_) {
    std::erase_if(members, [&](const auto& member) {
      const std::shared_ptr<Metric> metric = member.second.lock();
      if (!metric) return true;
      const std::scoped_lock reading(metric->mutex);
      visit(*metric);
      return false;
    });
  }
}

}  // namespace headrace::server
