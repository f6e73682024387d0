#include <boost/asio/ip/tcp.hpp>

#include "encoding/json_writer.h"
#include "trace/exporters.h"

namespace headrace::server {
namespace {

struct Url {
  std::string authority, host, port, path;
};

Url parse_url(std::string_view url) {
  constexpr std::string_view kScheme = "http://";
  if (url.starts_with(kScheme)) url.remove_prefix(kScheme.size());
  if (url.find("://") != std::string_view::npos)
    reject("traces can be sent only over plain HTTP, and not to {}", quote(url));
  const std::string_view authority = url.substr(0, url.find('/'));
  const size_t colon = authority.ends_with(']') ? authority.npos : authority.rfind(':');
  Url parsed{std::string(authority), std::string(authority.substr(0, colon)),
             colon == authority.npos ? "80" : std::string(authority.substr(colon + 1)),
             authority == url ? "/" : std::string(url.substr(authority.size()))};
  std::erase_if(parsed.host, [](char letter) { return letter == '[' || letter == ']'; });
  return parsed;
}

/// An export request's JSON.
class Export {
 public:
  std::string write(const TraceOptions& options, std::span<const SpanRecord> spans) {
    json_.object([&] {
      one_object("resourceSpans", [&] {
        json_.key("resource").object([&] { write_attributes(options.resource); });
        one_object("scopeSpans", [&] {
          json_.key("scope").object([&] { json_.key("name").value("headrace"); });
          json_.key("spans").array([&] {
            for (const SpanRecord& span : spans) write_spans(span);
          });
        });
      });
    });
    return json_.finish();
  }

 private:
  template <class WriteFields>
  void one_object(std::string_view list, const WriteFields& write_fields) {
    json_.key(list).array([&] { json_.object(write_fields); });
  }

  void write_attributes(const std::vector<std::pair<std::string, std::string>>& attributes) {
    json_.key("attributes").objects(attributes, [&](const auto& attribute) {
      json_.key("key").value(attribute.first);
      json_.key("value").object([&] { json_.key("stringValue").value(attribute.second); });
    });
  }

  void write_time(std::string_view key, Time time) {
    json_.key(key).value(std::to_string((since_1970_ + time.time_since_epoch()).count()));
  }

  void write_span(const SpanRecord& span, std::string_view name,
                  std::span<const Timestamp> events) {
    constexpr int kInternal = 1, kServer = 2, kError = 2;
    json_.key("traceId").value(span.trace_id);
    json_.key("spanId").value(span.id);
    if (!span.parent_id.empty()) json_.key("parentSpanId").value(span.parent_id);
    json_.key("name").value(name);
    json_.key("kind").value(span.model.empty() ? kServer : kInternal);
    write_time("startTimeUnixNano", span.start);
    write_time("endTimeUnixNano", span.end);
    json_.key("events").objects(events, [&](const Timestamp& event) {
      json_.key("name").value(event.name);
      write_time("timeUnixNano", event.time);
    });
    if (!span.failure) return;
    json_.key("status").object([&] {
      json_.key("code").value(kError);
      json_.key("message").value(span.failure->message);
    });
  }

  void write_spans(SpanRecord span) {
    constexpr size_t kOfTheRequest = 3;
    if (span.model.empty()) return json_.object([&] { write_span(span, "InferRequest", {}); });
    const std::vector<Timestamp> events = timestamps_of(span);
    json_.object([&] {
      write_span(span, span.model, std::span(events).first(kOfTheRequest));
      write_attributes({{"triton.model_name", span.model},
                        {"triton.model_version", std::to_string(span.version)},
                        {"triton.request_id", span.request_id}});
    });
    const std::span computing = std::span(events).subspan(kOfTheRequest);
    if (computing.empty()) return;
    span.parent_id = std::exchange(span.id, make_span_id());
    span.start = computing.front().time;
    span.end = computing.back().time;
    json_.object([&] { write_span(span, "compute", computing); });
  }

  JsonWriter json_;
  const Duration since_1970_ =
      std::chrono::system_clock::now().time_since_epoch() - Clock::now().time_since_epoch();
};

class OtlpExporter final : public SpanExporter {
 public:
  explicit OtlpExporter(const TraceOptions& options)
      : options_(options), url_(parse_url(options.url)) {}

  void write(std::span<const SpanRecord> spans) override {
    while (!spans.empty()) {
      const size_t count = std::min(spans.size(), options_.max_batch_size);
      post(Export().write(options_, spans.first(count)));
      spans = spans.subspan(count);
    }
  }

 private:
  void post(const std::string& body) const {
    boost::asio::ip::tcp::iostream stream;
    stream.expires_after(std::chrono::seconds(5));
    stream.connect(url_.host, url_.port);
    stream << text(
                  "POST {} HTTP/1.1\r\nHost: {}\r\nContent-Type: application/json\r\n"
                  "Content-Length: {}\r\nConnection: close\r\n\r\n",
                  url_.path, url_.authority, body.size())
           << body << std::flush;
    std::string version;
    int status = 0;
    if (!(stream >> version >> status)) {
      refuse(Status::unavailable, "{} did not answer: {}", quote(options_.url),
             stream.error().message());
    }
    if (status / 100 != 2)
      refuse(Status::unavailable, "{} answered {}", quote(options_.url), status);
  }

  const TraceOptions& options_;
  const Url url_;
};

}  // namespace

std::unique_ptr<SpanExporter> make_otlp_exporter(const TraceOptions& options) {
  return std::make_unique<OtlpExporter>(options);
}

}  // namespace headrace::server
