// The input is an inference request: a line with a model's name, a line with a header, and the
// body, in which a zero byte parts JSON from binary data. It is decoded, run and answered as the
// server does it, with no socket. HEADRACE_FUZZ_REPOSITORY names the models' folder.
#include <algorithm>
#include <cstdlib>
#include <future>

#include "fuzzing.h"
#include "http/api.h"
#include "http/compression.h"
#include "support/json_reader.h"

namespace headrace::fuzzing {
namespace {

using namespace server;  // NOLINT(google-build-using-namespace)

Server& started_server() {
  static Server* const server = [] {
    const char* folder = std::getenv("HEADRACE_FUZZ_REPOSITORY");
    if (folder == nullptr) report("HEADRACE_FUZZ_REPOSITORY is not set");
    Options options;
    options.repository.folders = {folder};
    options.repository.cpu_threads = 1;
    auto* made = new Server(options);
    made->repository.start();
    if (made->repository.catalog().models().empty() || !made->is_ready())
      report("the models did not load");
    return made;
  }();
  return *server;
}

class Exchange final : public HttpExchange {
 public:
  HttpRequest& request() override { return request_; }
  bool client_has_gone() override { return false; }

  void reply(std::function<HttpResponse()> make) override {
    std::promise(std::move(reply_)).set_value(std::move(make));
  }

  void reply_in_part(std::function<HttpResponse()> make) override { make(); }
  void reply_here(const std::function<HttpResponse()>& make) override { reply(make); }

  HttpResponse wait() { return replied_.get()(); }

 private:
  HttpRequest request_;
  std::promise<std::function<HttpResponse()>> reply_;
  std::future<std::function<HttpResponse()>> replied_ = reply_.get_future();
};

std::string take_until(char end, std::string_view& text) {
  const std::string_view taken = text.substr(0, text.find(end));
  text.remove_prefix(std::min(taken.size() + 1, text.size()));
  return std::string(taken);
}

void read_request(std::string_view input, HttpRequest& request) {
  const std::string line = take_until('\n', input);
  std::string_view value = line;
  const std::string name = take_until(':', value);
  request.headers.emplace_back(name, value);
  if (line.empty() && input.find('\0') != std::string_view::npos) {
    request.body = take_until('\0', input);
    request.headers.emplace_back("inference-header-content-length",
                                 std::to_string(request.body.size()));
  }
  request.body += input;
}

}  // namespace

void fuzz(std::string_view input) {
  constexpr size_t kLargestBody = 1 << 20;
  Server& server = started_server();
  const Subject model{take_until('\n', input), ""};
  Exchange exchange;
  read_request(input, exchange.request());
  HttpResponse response;
  try {
    decompress_body(exchange.request(), kLargestBody);
    handle_http_inference(server, model, exchange);
    response = exchange.wait();
  } catch (...) {
    const Failure failure = current_failure();
    if (failure.status == Status::internal) report(failure.message);
    response = error_response(failure);
  }
  // Throws unless the answer is JSON in UTF-8, whatever of the request it quotes.
  if (!exchange.request().header("accept-encoding"))
    const JsonBody answer(std::string(response.body.front().view));
}

}  // namespace headrace::fuzzing
