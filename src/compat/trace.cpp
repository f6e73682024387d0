#include "compat/trace.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "compat/providers.h"
#include "encoding/json_writer.h"

namespace headrace::compat {
namespace {

struct NodeName {
  std::string op_type;
  std::string name;
};

/// A step spells a node as "MatMul '/fc1'", or as "MatMul giving 'y'" if it has no name.
NodeName chief_node(const Profile::Step& step) {
  if (step.nodes.empty()) return {step.operation, step.operation};
  const std::string& node = step.nodes.front();
  const size_t start = node.find('\'') + 1;
  return {node.substr(0, node.find(' ')), node.substr(start, node.rfind('\'') - start)};
}

/// Writes a process for each calling thread, with a track for its calls and one for each lane.
class TraceWriter {
 public:
  TraceWriter(JsonWriter& json, double origin) : json_(json), origin_(origin) {}

  /// Readers skip all that precedes this event.
  void add_initialization(int thread) {
    add_span({thread, 0}, "Session", "session_initialization", origin_, 0, [] {});
  }

  void add(const Profile::Call& call) {
    add_span({call.thread, 0}, "Session", "model_run", call.start, call.duration, [] {});
    const std::string_view provider = provider_of(call.device);
    for (const Profile::Step& step : call.steps) {
      const NodeName node = chief_node(step);
      const auto write_arguments = [&] {
        json_.key("op_name").value(node.op_type);
        json_.key("provider").value(provider);
        json_.key("operation").value(step.operation);
        json_.key("nodes").values(step.nodes);
        json_.key("shape").values(step.shape);
        json_.key("flops").value(step.flops);
        json_.key("bytes").value(step.bytes);
      };
      add_span({call.thread, step.lane + 1}, "Node", node.name + "_kernel_time", step.start,
               step.duration, write_arguments);
    }
  }

 private:
  using Track = std::pair<int, int>;

  template <class WriteArguments>
  void add_span(Track track, std::string_view category, std::string_view name, double start,
                double duration, const WriteArguments& write_arguments) {
    // Readers print whole microseconds and divide by their sums, and Perfetto drops what overlaps.
    int64_t& end = track_ends_[track];
    const int64_t begin = std::max<int64_t>(end, std::llround(start - origin_));
    end = begin + std::max<int64_t>(1, std::llround(duration));
    json_.object([&] {
      json_.key("cat").value(category);
      json_.key("pid").value(track.first);
      json_.key("tid").value(track.second);
      json_.key("dur").value(end - begin);
      json_.key("ts").value(begin);
      json_.key("ph").value("X");
      json_.key("name").value(name);
      json_.key("args").object(write_arguments);
    });
  }

  JsonWriter& json_;
  double origin_;
  std::map<Track, int64_t> track_ends_;
};

}  // namespace

std::string onnxruntime_trace(const Profile& profile) {
  std::vector<Profile::Call> calls = profile.calls();
  std::ranges::stable_sort(calls, {}, &Profile::Call::start);
  JsonWriter json(JsonFloats::thousandths);
  TraceWriter writer(json, calls.empty() ? 0 : calls.front().start);
  json.array([&] {
    writer.add_initialization(calls.empty() ? 0 : calls.front().thread);
    for (const Profile::Call& call : calls) writer.add(call);
  });
  return json.finish();
}

}  // namespace headrace::compat
