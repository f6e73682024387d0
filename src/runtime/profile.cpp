#include "headrace/profile.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/text.h"
#include "encoding/json_writer.h"

namespace headrace {
namespace {

/// Chrome's trace format: a process for each calling thread, with a track for its calls and one for
/// each lane.
class TraceWriter {
 public:
  TraceWriter(JsonWriter& json, double origin) : json_(json), origin_(origin) {}

  void add(const Profile::Call& call) {
    const Track calls{call.thread, 0};
    name_track(calls, "calls");
    add_span(calls, "Session", "model_run", call.start, call.duration,
             [&] { json_.key("device").value(to_string(call.device)); });
    for (const Profile::Step& step : call.steps) {
      const Track lane{call.thread, step.lane + 1};
      name_track(lane, text("{} lane {}", call.device, step.lane));
      const std::string& name = step.nodes.empty() ? step.operation : step.nodes.front();
      add_span(lane, "Node", name, step.start, step.duration, [&] {
        json_.key("op_name").value(step.operation);
        json_.key("nodes").value(join(step.nodes));
        json_.key("shape").value(to_string(step.shape));
        json_.key("flops").value(step.flops);
        json_.key("bytes").value(step.bytes);
      });
    }
  }

 private:
  struct Track {
    int process;
    int index;

    auto operator<=>(const Track&) const = default;
  };

  void write_heading(Track track, std::string_view phase, std::string_view name) {
    json_.key("ph").value(phase);
    json_.key("name").value(name);
    json_.key("pid").value(track.process);
    json_.key("tid").value(track.index);
  }

  template <class WriteArguments>
  void add_span(Track track, std::string_view category, std::string_view name, double start,
                double duration, const WriteArguments& write_arguments) {
    json_.object([&] {
      write_heading(track, "X", name);
      json_.key("cat").value(category);
      json_.key("ts").value(start - origin_);
      json_.key("dur").value(duration);
      json_.key("args").object(write_arguments);
    });
  }

  void name_track(Track track, std::string_view name) {
    const bool is_new = named_.insert(track).second;
    if (!is_new) return;
    json_.object([&] {
      write_heading(track, "M", "thread_name");
      json_.key("args").object([&] { json_.key("name").value(name); });
    });
  }

  JsonWriter& json_;
  double origin_;
  std::set<Track> named_;
};

}  // namespace

void Profile::add(Call call) {
  const std::scoped_lock lock(mutex_);
  calls_.push_back(std::move(call));
}

std::vector<Profile::Call> Profile::calls() const {
  const std::scoped_lock lock(mutex_);
  return calls_;
}

std::string Profile::trace() const {
  const std::scoped_lock lock(mutex_);
  const double origin =
      calls_.empty() ? 0 : std::ranges::min_element(calls_, {}, &Call::start)->start;
  JsonWriter json(JsonFloats::thousandths);
  TraceWriter writer(json, origin);
  json.array([&] {
    for (const Call& call : calls_) writer.add(call);
  });
  return json.finish();
}

}  // namespace headrace
