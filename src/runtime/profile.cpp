#include "headrace/profile.h"

#include <rapidjson/stringbuffer.h>
#include <rapidjson/writer.h>

#include <algorithm>
#include <map>
#include <utility>

#include "base/text.h"
#include "base/utf8.h"

namespace headrace {
namespace {

/// Chrome's trace format: a process for each calling thread, with a track for its calls and one for
/// each lane.
class TraceWriter {
 public:
  explicit TraceWriter(double origin) : origin_(origin) {
    json_.SetMaxDecimalPlaces(3);
    json_.StartArray();
  }

  void add(const Profile::Call& call) {
    name_track(call, 0, "calls");
    begin_span("Session", "model_run", call.thread, 0, call.start, call.duration);
    field("device", to_string(call.device));
    end_event();
    for (const Profile::Step& step : call.steps) {
      name_track(call, step.lane + 1, text("{} lane {}", call.device, step.lane));
      begin_span("Node", step.nodes.empty() ? step.operation : step.nodes.front(), call.thread,
                 step.lane + 1, step.start, step.duration);
      field("op_name", step.operation);
      field("nodes", join(step.nodes));
      field("shape", to_string(step.shape));
      field("flops", step.flops);
      field("bytes", step.bytes);
      end_event();
    }
  }

  std::string finish() {
    json_.EndArray();
    return {buffer_.GetString(), buffer_.GetSize()};
  }

 private:
  void field(const char* key, std::string_view value) {
    const std::string valid = as_utf8(value);
    json_.Key(key);
    json_.String(valid.data(), static_cast<rapidjson::SizeType>(valid.size()));
  }
  void field(const char* key, double value) { json_.Key(key), json_.Double(value); }
  void field(const char* key, int value) { json_.Key(key), json_.Int(value); }

  void begin_event(std::string_view phase, std::string_view name, int process, int track) {
    json_.StartObject();
    field("ph", phase);
    field("name", name);
    field("pid", process);
    field("tid", track);
  }

  void begin_arguments() { json_.Key("args"), json_.StartObject(); }
  void end_event() { json_.EndObject(), json_.EndObject(); }

  void begin_span(std::string_view category, std::string_view name, int process, int track,
                  double start, double duration) {
    begin_event("X", name, process, track);
    field("cat", category);
    field("ts", start - origin_);
    field("dur", duration);
    begin_arguments();
  }

  void name_track(const Profile::Call& call, int track, std::string_view name) {
    if (std::exchange(named_[{call.thread, track}], true)) return;
    begin_event("M", "thread_name", call.thread, track);
    begin_arguments();
    field("name", name);
    end_event();
  }

  double origin_;
  std::map<std::pair<int, int>, bool> named_;
  rapidjson::StringBuffer buffer_;
  rapidjson::Writer<rapidjson::StringBuffer> json_{buffer_};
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
  TraceWriter writer(calls_.empty() ? 0
                                    : std::ranges::min_element(calls_, {}, &Call::start)->start);
  for (const Call& call : calls_) writer.add(call);
  return writer.finish();
}

}  // namespace headrace
