#include "http/listener.h"

#include <atomic>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/basic_parser.hpp>
#include <boost/beast/http/status.hpp>
#include <list>
#include <mutex>
#include <thread>
#include <unordered_set>

#include "base/os/socket.h"
#include "support/clock.h"

namespace headrace::server {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;
using Executor = asio::io_context::executor_type;
using Socket = asio::basic_stream_socket<tcp, Executor>;
using Timer = asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, Executor>;

constexpr size_t kMostHeaderBytes = 64 << 10;
constexpr size_t kSmallRead = 16 << 10, kLargeRead = 256 << 10;
constexpr auto kLinger = std::chrono::seconds(10), kLingerAtExit = std::chrono::seconds(2);

class Parser final : public http::basic_parser<true> {
 public:
  Parser(HttpRequest& request, size_t most_body_bytes) : request_(request) {
    request.headers.clear();
    std::string().swap(request.body);
    eager(true);
    header_limit(kMostHeaderBytes);
    body_limit(most_body_bytes);
  }

  bool takes_chunks() const { return version_ >= 11; }

 private:
  using View = boost::beast::string_view;

  void on_request_impl(http::verb, View method, View target, int version, error_code&) override {
    version_ = version;
    request_.method = method;
    request_.target = target;
  }
  void on_field_impl(http::field, View name, View value, error_code& error) override {
    // A chunked body's trailers come here too, and the parser does not limit those.
    constexpr size_t kMostHeaders = 256;
    if (request_.headers.size() == kMostHeaders) error = http::error::header_limit;
    request_.headers.emplace_back(lower_case(name), value);
  }
  void on_body_init_impl(const boost::optional<uint64_t>& length, error_code&) override {
    request_.body.reserve(length.value_or(0));
  }
  size_t on_body_impl(View bytes, error_code&) override {
    request_.body.append(bytes.data(), bytes.size());
    return bytes.size();
  }
  size_t on_chunk_body_impl(uint64_t, View bytes, error_code& error) override {
    return on_body_impl(bytes, error);
  }
  void on_response_impl(int, View, int, error_code&) override {}
  void on_header_impl(error_code&) override {}
  void on_chunk_header_impl(uint64_t, View, error_code&) override {}
  void on_finish_impl(error_code&) override {}

  HttpRequest& request_;
  int version_ = 0;
};

/// What all connections of a listener share.
struct HttpService {
  const Endpoint& endpoint;
  ByteBudget& budget;
  const HttpListener::Handler handler;
  std::optional<asio::ssl::context> tls = {};
  std::atomic<size_t> connections = 0;
  std::atomic<bool> keeps_alive = true;
};

HttpResponse made_by(const std::function<HttpResponse()>& make) {
  try {
    return make();
  } catch (...) {
    return error_response(current_failure());
  }
}

/// A client that has closed its connection looks just like one that has only stopped sending, until
/// it is sent something and answers with a reset. So it is sent the first bytes of its response,
/// which are the same in every response, one at a time and ever more rarely.
struct EarlyBytes {
  static constexpr std::string_view kAll = "HTTP/1.1 ";

  std::mutex mutex;  ///< The steps of an ensemble may ask at once.
  size_t sent = 0;
  Time next;
};

/// An answer that is sent in parts. Its early bytes are zeros before the next chunk's size.
struct Stream {
  Payload waiting = {};
  bool is_writing = false;
  bool is_complete = false;
};

class Connection;

/// A thread's event loop, and the connections that it serves.
struct EventLoop {
  void sweep();
  void stop();

  std::unordered_set<Connection*> connections;
  bool stopping = false;
  asio::io_context context{1};
  Timer sweeper{context.get_executor()};
  std::jthread thread;
};

class Connection final : public HttpExchange, public std::enable_shared_from_this<Connection> {
 public:
  Connection(HttpService& service, EventLoop& loop, Socket socket)
      : service_(service),
        loop_(loop),
        socket_(std::move(socket)),
        handle_(socket_.native_handle()) {
    request_.share = ByteBudget::Share(service.budget);
    loop_.connections.insert(this);
  }

  ~Connection() {
    loop_.connections.erase(this);
    --service_.connections;
  }

  void start() {
    error_code ignored;
    socket_.set_option(tcp::no_delay(true), ignored);
    if (!service_.tls) return begin_request();
    extend_deadline();
    tls_.emplace(socket_, *service_.tls)
        .async_handshake(asio::ssl::stream_base::server,
                         [self = shared_from_this()](error_code error) {
                           if (!error) self->begin_request();
                         });
  }

  void close_if_late(Time now) {
    if (now < deadline_) return;
    if (!stream_) return close();
    // The socket stays open for `client_has_gone`, and the write that is under way fails.
    error_code ignored;
    socket_.shutdown(Socket::shutdown_both, ignored);
  }

  /// An idle connection closes, and a request that is still arriving is refused.
  void wind_down() {
    if (answering_) return;
    error_code ignored;
    cut_short_ = parser_ && (parser_->got_some() || socket_.available(ignored) > 0);
    if (!cut_short_) return close();
    deadline_ = Clock::now() + kLingerAtExit;
    socket_.cancel(ignored);
  }

  HttpRequest& request() override { return request_; }

  void reply(std::function<HttpResponse()> make) override {
    asio::post(loop_.context, [this, make = std::move(make)] {
      const auto self = std::move(while_handled_);
      if (stream_) return add_part(made_by(make), true);
      compose(made_by(make), parser_->keep_alive());
      finish_response();
    });
  }

  void reply_in_part(std::function<HttpResponse()> make) override {
    asio::post(loop_.context, [this, make = std::move(make)] { add_part(made_by(make), false); });
  }

  // While a request is being answered, the loop touches neither the socket nor the response.
  void reply_here(const std::function<HttpResponse()>& make) override {
    compose(made_by(make), parser_->keep_alive());
    if (!tls_) send_what_fits();
    asio::post(loop_.context, [this] {
      const auto self = std::move(while_handled_);
      finish_response();
    });
  }

  bool client_has_gone() override {
    if (has_failed_) return true;
    if (!os::peer_has_closed(handle_)) return false;
    const std::scoped_lock lock(early_.mutex);
    if (early_.sent < EarlyBytes::kAll.size() && Clock::now() >= early_.next) send_early_byte();
    error_code was_reset;
    socket_.remote_endpoint(was_reset);
    return was_reset.failed();
  }

 private:
  using Continuation = void (Connection::*)();

  void send_early_byte() {
    early_.next = Clock::now() + std::chrono::milliseconds(500 << early_.sent);
    if (stream_) {
      ++early_.sent;
      return asio::post(loop_.context, [this] {
        if (parser_->takes_chunks()) send_in_stream({{"0", nullptr}});
      });
    }
    const auto byte = asio::buffer(EarlyBytes::kAll.substr(early_.sent, 1));
    error_code error;
    socket_.non_blocking(true, error);
    early_.sent += tls_ ? tls_->write_some(byte, error) : socket_.write_some(byte, error);
    // TLS cannot take back a record that the socket had no room for.
    if (error && tls_) socket_.shutdown(Socket::shutdown_both, error);
  }

  void add_part(HttpResponse part, bool is_last) {
    Payload pieces;
    if (!stream_) {
      const std::scoped_lock lock(early_.mutex);
      stream_.emplace();
      keep_alive_ = parser_->keep_alive() && parser_->takes_chunks() && service_.keeps_alive;
      const std::string_view framing =
          parser_->takes_chunks() ? "Transfer-Encoding: chunked\r\n" : "";
      pieces.push_back(
          Bytes::holding(head_of(part, framing).substr(std::exchange(early_.sent, 0))));
    }
    if (is_last) service_.budget.count_unsent(part.body);  // The others count in their backlog.
    const size_t size = total_size(part.body);
    const bool is_chunk = parser_->takes_chunks() && size > 0;
    if (is_chunk) pieces.push_back(Bytes::holding(text("{:x}\r\n", size)));
    pieces.insert(pieces.end(), part.body.begin(), part.body.end());
    if (is_chunk) pieces.push_back({"\r\n", nullptr});
    if (is_last && parser_->takes_chunks()) pieces.push_back({"0\r\n\r\n", nullptr});
    stream_->is_complete = is_last;
    send_in_stream(pieces);
  }

  void send_in_stream(const Payload& pieces) {
    if (has_failed_) return;
    stream_->waiting.insert(stream_->waiting.end(), pieces.begin(), pieces.end());
    if (!stream_->is_writing) continue_stream();
  }

  void continue_stream() {
    response_.body = std::exchange(stream_->waiting, {});
    stream_->is_writing = !response_.body.empty();
    unsent_.clear();
    for (const Bytes& piece : response_.body) unsent_.push_back(asio::buffer(piece.view));
    if (stream_->is_writing) {
      extend_deadline();
      return write(&Connection::continue_stream);
    }
    deadline_ = kNever;
    if (!stream_->is_complete) return;
    stream_.reset();
    early_.sent = 0;
    early_.next = {};
    request_.share.release();
    finish_response();
  }

  void close() {
    error_code ignored;
    socket_.close(ignored);
  }

  void extend_deadline() {
    deadline_ = Clock::now() + std::chrono::seconds(service_.endpoint.idle_seconds);
  }

  // A connection ends when an operation fails, since nothing then holds it.
  void read(size_t most, Continuation next) {
    auto done = [self = shared_from_this(), next](error_code error, size_t size) {
      self->received_.commit(size);
      const bool owes_refusal = self->cut_short_ && next == &Connection::parse;
      if (!error || owes_refusal) (*self.*next)();
    };
    if (tls_) return tls_->async_read_some(received_.prepare(most), std::move(done));
    socket_.async_read_some(received_.prepare(most), std::move(done));
  }

  void write(Continuation next) {
    const auto progress = [this](error_code error, size_t) -> size_t {
      extend_deadline();
      return error ? 0 : INT_MAX;
    };
    auto done = [self = shared_from_this(), next](error_code error, size_t) {
      if (error) self->has_failed_ = true;
      if (!error) (*self.*next)();
    };
    const std::span<const asio::const_buffer> pieces = unsent_;
    if (tls_) return asio::async_write(*tls_, pieces, progress, std::move(done));
    asio::async_write(socket_, pieces, progress, std::move(done));
  }

  void begin_request() {
    answering_ = invited_body_ = false;
    response_ = {};
    if (loop_.stopping) return;
    if (received_.capacity() >= kLargeRead) received_.shrink_to_fit();
    parser_.emplace(request_, service_.endpoint.max_input_bytes);
    extend_deadline();
    parse();
  }

  void parse() {
    if (cut_short_) return end_with(error_response(503, "the server is shutting down"));
    error_code error;
    try {
      if (received_.size() > 0) received_.consume(parser_->put(received_.data(), error));
      if (parser_->is_header_done() && !error)
        request_.share.require_room(parser_->content_length().value_or(0));
      request_.share.resize(request_.body.size());
    } catch (...) {
      return end_with(error_response(current_failure()));
    }
    if (error == http::error::need_more && received_.size() > kMostHeaderBytes) {
      error = http::error::header_limit;
    }
    if (error && error != http::error::need_more) return end_with(describe(error));
    if (parser_->is_done()) return handle();
    // The header must be whole within the idle time; the body need only keep coming.
    if (!parser_->is_header_done()) return read(kSmallRead, &Connection::parse);
    extend_deadline();
    const bool is_first_look = !std::exchange(invited_body_, true);
    if (is_first_look && lower_case(request_.header("expect").value_or("")) == "100-continue") {
      unsent_ = {asio::buffer(std::string_view("HTTP/1.1 100 Continue\r\n\r\n"))};
      return write(&Connection::parse);
    }
    const bool is_large = parser_->content_length().value_or(0) > kLargeRead;
    read(is_large ? kLargeRead : kSmallRead, &Connection::parse);
  }

  HttpResponse describe(error_code error) const {
    if (error == http::error::body_limit) {
      return error_response(413,
                            text("the body is over {} bytes; --http-max-input-size raises that",
                                 service_.endpoint.max_input_bytes));
    }
    if (error == http::error::header_limit) return error_response(431, "the headers are too large");
    return error_response(400, "the request is not valid HTTP: " + error.message());
  }

  void handle() {
    answering_ = true;
    deadline_ = kNever;
    while_handled_ = shared_from_this();
    try {
      service_.handler(*this);
    } catch (...) {
      reply([failure = current_failure()] { return error_response(failure); });
    }
  }

  void end_with(HttpResponse response) {
    compose(std::move(response), false);
    finish_response();
  }

  std::string head_of(const HttpResponse& response, std::string_view framing) const {
    return text("HTTP/1.1 {} {}\r\nContent-Type: {}\r\n{}Connection: {}\r\n{}\r\n", response.status,
                std::string_view(http::obsolete_reason(http::int_to_status(response.status))),
                response.content_type, framing, keep_alive_ ? "keep-alive" : "close",
                response.more_headers);
  }

  void compose(HttpResponse response, bool keep_alive) {
    response_ = std::move(response);
    std::string().swap(request_.body);
    request_.share.release();
    service_.budget.count_unsent(response_.body);
    keep_alive_ = keep_alive && service_.keeps_alive;
    head_ = head_of(response_, text("Content-Length: {}\r\n", total_size(response_.body)));
    unsent_ = {asio::buffer(head_) + std::exchange(early_.sent, 0)};
    early_.next = {};
    if (request_.method != "HEAD") {
      for (const Bytes& piece : response_.body) unsent_.push_back(asio::buffer(piece.view));
    }
  }

  /// An error is left for the loop's own write to meet.
  void send_what_fits() {
    std::vector<std::string_view> pieces;
    pieces.reserve(unsent_.size());
    for (const asio::const_buffer& piece : unsent_)
      pieces.emplace_back(static_cast<const char*>(piece.data()), piece.size());
    size_t sent = os::send_without_waiting(handle_, pieces);
    for (asio::const_buffer& piece : unsent_) {
      const size_t taken = std::min(sent, piece.size());
      piece += taken;
      sent -= taken;
    }
  }

  void finish_response() {
    const Continuation next = keep_alive_ ? &Connection::begin_request : &Connection::linger;
    if (asio::buffer_size(unsent_) > 0) return write(next);
    (this->*next)();
  }

  /// Closing with bytes unread would reset the connection, and the client could lose the answer.
  void linger() {
    answering_ = false;
    response_ = {};
    parser_.reset();
    deadline_ = Clock::now() + (cut_short_ ? kLingerAtExit : kLinger);
    error_code ignored;
    socket_.shutdown(Socket::shutdown_send, ignored);
    discard();
  }

  void discard() {
    received_.clear();
    if (!loop_.stopping || cut_short_) read(kSmallRead, &Connection::discard);
  }

  HttpService& service_;
  EventLoop& loop_;
  Socket socket_;
  const os::SocketHandle handle_;
  std::optional<asio::ssl::stream<Socket&>> tls_;
  Time deadline_ = kNever;

  boost::beast::flat_buffer received_;
  HttpRequest request_;
  std::optional<Parser> parser_;
  bool invited_body_ = false;
  bool cut_short_ = false;  ///< The listener stopped while the request was arriving.

  bool answering_ = false;
  std::shared_ptr<Connection> while_handled_;
  EarlyBytes early_;
  std::optional<Stream> stream_;
  std::atomic<bool> has_failed_ = false;
  HttpResponse response_;
  bool keep_alive_ = false;
  std::string head_;
  std::vector<asio::const_buffer> unsent_;
};

/// One timer for all connections spares each request two changes to a timer of its own.
void EventLoop::sweep() {
  if (stopping && connections.empty()) return;
  const Time now = Clock::now();
  for (Connection* connection : connections) connection->close_if_late(now);
  sweeper.expires_after(std::chrono::milliseconds(stopping ? 2 : 500));
  sweeper.async_wait([this](error_code) { sweep(); });
}

void EventLoop::stop() {
  stopping = true;
  for (Connection* connection : connections) connection->wind_down();
  sweeper.cancel();
}

asio::ssl::context make_tls(const TlsOptions& options) {
  asio::ssl::context tls(asio::ssl::context::tls_server);
  SSL_CTX_set_min_proto_version(tls.native_handle(), TLS1_2_VERSION);
  error_code error;
  const auto check = [&](const std::filesystem::path& file) {
    if (error) reject("cannot use {} for TLS: {}", quote(file.string()), error.message());
  };
  tls.use_certificate_chain_file(options.certificate.string(), error);
  check(options.certificate);
  tls.use_private_key_file(options.key.string(), asio::ssl::context::pem, error);
  check(options.key);
  if (options.mutual) {
    tls.load_verify_file(options.client_authority.string(), error);
    check(options.client_authority);
    tls.set_verify_mode(asio::ssl::verify_peer | asio::ssl::verify_fail_if_no_peer_cert);
    // OpenSSL resumes a verified client's session only within a named context.
    constexpr std::array<uint8_t, 1> kContext = {1};
    SSL_CTX_set_session_id_context(tls.native_handle(), kContext.data(), kContext.size());
  }
  return tls;
}

tcp::endpoint parse_address(const Endpoint& endpoint) {
  std::string address = endpoint.address == "localhost" ? "127.0.0.1" : endpoint.address;
  std::erase_if(address, [](char letter) { return letter == '[' || letter == ']'; });
  error_code error;
  const asio::ip::address parsed = asio::ip::make_address(address, error);
  if (error) reject("{} is not an IP address", quote(endpoint.address));
  return {parsed, endpoint.port};
}

}  // namespace

class HttpListener::Impl {
 public:
  Impl(const Endpoint& endpoint, ByteBudget& budget, Handler handler)
      : service_{endpoint, budget, std::move(handler)},
        loops_(endpoint.threads),
        next_loop_(loops_.begin()),
        acceptor_(loops_.front().context.get_executor()),
        pause_(acceptor_.get_executor()) {
    if (endpoint.tls.enabled) service_.tls = make_tls(endpoint.tls);
    const tcp::endpoint address = parse_address(endpoint);
    error_code error;
    acceptor_.open(address.protocol(), error);
    if (!error) {
      os::set_port_reuse(acceptor_.native_handle(), endpoint.reuse_port);
      acceptor_.bind(address, error);
    }
    check(error);
    port_ = acceptor_.local_endpoint().port();
  }

  ~Impl() { stop(); }

  uint16_t port() const { return port_; }

  void start() {
    error_code error;
    acceptor_.listen(tcp::acceptor::max_listen_connections, error);
    check(error);
    accept();
    for (EventLoop& loop : loops_) {
      loop.sweep();
      loop.thread = std::jthread([&loop] { loop.context.run(); });
    }
  }

  void stop_keeping_alive() { service_.keeps_alive = false; }

  /// The first loop accepts, so it gives the word, after the last connection that it handed out.
  void stop() {
    stop_keeping_alive();
    if (!loops_.front().thread.joinable()) return;
    asio::post(loops_.front().context, [this] {
      acceptor_.close();
      for (EventLoop& loop : loops_) asio::post(loop.context, [&loop] { loop.stop(); });
    });
    for (EventLoop& loop : loops_) {
      if (loop.thread.joinable()) loop.thread.join();
    }
  }

 private:
  void check(error_code error) const {
    if (!error) return;
    reject("cannot listen on {}:{}: {}", service_.endpoint.address, service_.endpoint.port,
           error.message());
  }

  void accept() {
    if (!acceptor_.is_open()) return;
    ++next_loop_;
    if (next_loop_ == loops_.end()) next_loop_ = loops_.begin();
    acceptor_.async_accept(next_loop_->context.get_executor(),
                           [this](error_code error, Socket socket) {
                             if (!acceptor_.is_open()) return;
                             if (!error) {
                               admit(*next_loop_, std::move(socket));
                               return accept();
                             }
                             // Most likely the process is out of descriptors, and trying again at
                             // once would spin.
                             pause_.expires_after(std::chrono::milliseconds(50));
                             pause_.async_wait([this](error_code) { accept(); });
                           });
  }

  void admit(EventLoop& loop, Socket socket) {
    if (service_.connections >= service_.endpoint.max_connections) return turn_away(socket);
    ++service_.connections;
    asio::post(loop.context, [this, &loop, socket = std::move(socket)]() mutable {
      const auto connection = std::make_shared<Connection>(service_, loop, std::move(socket));
      if (!loop.stopping) connection->start();
    });
  }

  void turn_away(Socket& socket) const {
    constexpr std::string_view kAnswer =
        "HTTP/1.1 503 Service Unavailable\r\nContent-Type: application/json\r\n"
        "Content-Length: 32\r\nConnection: close\r\n\r\n"
        R"({"error":"too many connections"})";
    error_code ignored;
    if (!service_.tls) socket.send(asio::buffer(kAnswer), 0, ignored);
  }

  HttpService service_;
  std::list<EventLoop> loops_;
  std::list<EventLoop>::iterator next_loop_;
  asio::basic_socket_acceptor<tcp, Executor> acceptor_;
  Timer pause_;
  uint16_t port_ = 0;
};

HttpListener::HttpListener(const Endpoint& endpoint, ByteBudget& budget, Handler handler)
    : impl_(std::make_unique<Impl>(endpoint, budget, std::move(handler))) {}

HttpListener::~HttpListener() = default;
uint16_t HttpListener::port() const { return impl_->port(); }
void HttpListener::start() { impl_->start(); }
void HttpListener::stop_keeping_alive() { impl_->stop_keeping_alive(); }
void HttpListener::stop() { impl_->stop(); }

}  // namespace headrace::server
