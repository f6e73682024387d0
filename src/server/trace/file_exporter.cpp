#include <fstream>

#include "base/os/error.h"
#include "encoding/json_writer.h"
#include "trace/exporters.h"

namespace headrace::server {
namespace {

/// Two items of the file's array: what was traced, and when.
std::string describe_span(const SpanRecord& span) {
  JsonWriter subject, times;
  subject.object([&] {
    subject.key("id").value(span.number);
    subject.key("model_name").value(span.model);
    subject.key("model_version").value(span.version);
    if (!span.request_id.empty()) subject.key("request_id").value(span.request_id);
    if (span.parent_number != 0) subject.key("parent_id").value(span.parent_number);
  });
  times.object([&] {
    times.key("id").value(span.number);
    times.key("timestamps").objects(timestamps_of(span), [&](const Timestamp& timestamp) {
      times.key("name").value(timestamp.name);
      times.key("ns").value(Duration(timestamp.time.time_since_epoch()).count());
    });
  });
  return subject.finish() + ',' + times.finish();
}

/// A file is whole JSON after each write, so that a server that is killed leaves it readable.
class FileExporter final : public SpanExporter {
 public:
  FileExporter(std::string file, const std::atomic<uint32_t>& traces_per_file)
      : file_(std::move(file)), traces_per_file_(traces_per_file) {}

  void write(std::span<const SpanRecord> spans) override {
    for (const SpanRecord& span : spans) {
      if (span.model.empty()) continue;
      if (stream_.is_open()) {
        stream_.seekp(-1, std::ios::end) << ",\n";
      } else {
        open_next();
      }
      stream_ << describe_span(span) << ']' << std::flush;
      if (span.parent_number == 0) ++traces_;
      if (!stream_) {
        const std::string reason = os::last_error();
        stream_.close();
        refuse(Status::internal, "cannot write {}: {}", quote(file_), reason);
      }
      if (traces_per_file_ > 0 && traces_ >= traces_per_file_) stream_.close();
    }
  }

 private:
  void open_next() {
    const bool is_numbered = traces_per_file_ > 0 || std::exchange(has_plain_file_, true);
    stream_.open(is_numbered ? text("{}.{}", file_, numbered_files_++) : file_, std::ios::binary);
    stream_ << '[';
    traces_ = 0;
  }

  const std::string file_;
  const std::atomic<uint32_t>& traces_per_file_;
  std::ofstream stream_;
  uint32_t traces_ = 0, numbered_files_ = 0;
  bool has_plain_file_ = false;
};

}  // namespace

std::vector<Timestamp> timestamps_of(const SpanRecord& span) {
  std::vector<Timestamp> timestamps = {
      {"REQUEST_START", span.start}, {"QUEUE_START", span.start}, {"REQUEST_END", span.end}};
  const Timing& timing = span.timing;
  if (timing.infer == Duration()) return timestamps;
  // An ensemble's times are sums, which pass its end if steps ran side by side.
  Time time = span.start;
  for (const auto& [name, duration] : {std::pair{"COMPUTE_START", timing.queue},
                                       {"COMPUTE_INPUT_END", timing.input},
                                       {"COMPUTE_OUTPUT_START", timing.infer},
                                       {"COMPUTE_END", timing.output}}) {
    time = std::min(time + duration, span.end);
    timestamps.push_back({name, time});
  }
  return timestamps;
}

std::unique_ptr<SpanExporter> make_file_exporter(const std::string& file,
                                                 const std::atomic<uint32_t>& traces_per_file) {
  return std::make_unique<FileExporter>(file, traces_per_file);
}

}  // namespace headrace::server
