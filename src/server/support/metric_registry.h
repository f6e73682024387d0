#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "support/histogram.h"

namespace headrace::server {

/// The metrics that models define. Each is reported while any model holds it.
class MetricRegistry {
 public:
  /// Numbered as in `MetricFamily` of the Python back end.
  enum class Kind : uint8_t { counter, gauge, histogram };
  using Labels = std::map<std::string, std::string>;

  struct Family {
    std::string name, description;
    Kind kind;
  };
  struct Values {
    double value = 0;
    Histogram histogram = {};
  };
  struct Metric {
    Metric(Family of, Labels with) : family(std::move(of)), labels(std::move(with)) {}

    const Family family;
    const Labels labels;
    std::mutex mutex;
    Values values;
  };

  /// Those who ask for the same name and labels share one metric.
  std::shared_ptr<Metric> find_or_add(const Family& family, const Labels& labels,
                                      const std::vector<double>& buckets);

  void for_each(const std::function<void(const Metric&)>& visit) const;

 private:
  mutable std::mutex mutex_;
  /// By name, and then by labels.
  mutable std::map<std::string, std::map<Labels, std::weak_ptr<Metric>>> families_;
};

}  // namespace headrace::server
