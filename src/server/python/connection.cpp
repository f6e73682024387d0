#include "python/connection.h"

#include <array>
#include <cstring>

namespace headrace::server::python {
namespace {

constexpr auto kTick = std::chrono::milliseconds(50);
constexpr size_t kSmallBuffer = 64 << 10, kLargestKept = 16 << 20;

bool send(const os::LocalSocket& socket, const Payload& message) {
  std::vector<std::string_view> pieces;
  pieces.reserve(message.size());
  for (const Bytes& piece : message) pieces.push_back(piece.view);
  return socket.send(pieces);
}

Tensor make_buffer(size_t bytes) { return {DType::u8, {static_cast<int64_t>(bytes)}}; }

}  // namespace

Connection::Connection(const os::Command& command, Listener& listener)
    : listener_(listener),
      process_(command, std::array{calls_.theirs.handle(), messages_.theirs.handle(),
                                   notices_.theirs.handle()}),
      buffer_(make_buffer(kSmallBuffer)) {
  for (Channel* channel : {&calls_, &messages_, &notices_}) channel->theirs = {};
}

Connection::~Connection() { kill({Status::unavailable, "the model was unloaded"}); }

Connection::Outcome Connection::call(const Payload& messages,
                                     const std::function<void(const Incoming&)>& take_reply,
                                     size_t calls) {
  if (!watcher_.joinable()) watcher_ = std::jthread([this] { watch(); });
  watch_.set_muted(true);
  std::unique_lock lock(reading_);
  Outcome outcome = Outcome::unsent;
  if (!is_exhausted_ && send(calls_.ours, messages)) {
    take_reply_ = &take_reply;
    replies_due_ = calls;
    while (replies_due_ > 0 && !is_exhausted_) read(Wait::yes);
    outcome = std::exchange(replies_due_, 0) > 0 ? Outcome::unanswered : Outcome::replied;
  }
  lock.unlock();
  watch_.set_muted(false);
  if (outcome == Outcome::unsent) hang_up();
  return outcome;
}

void Connection::notify(Payload message) {
  notifier_.post([this, message = std::move(message)] { send(notices_.ours, message); });
}

void Connection::kill(Failure why) {
  {
    const std::scoped_lock lock(mutex_);
    if (!why_) why_ = std::move(why);
  }
  process_.kill();
  hang_up();
}

Failure Connection::ending() {
  std::unique_lock lock(mutex_);
  on_end_.wait(lock, [this] { return has_ended_.load(); });
  return why_.value();
}

void Connection::hang_up() const {
  for (const Channel* channel : {&calls_, &messages_, &notices_}) channel->ours.shut_down();
}

void Connection::watch() {
  for (Time next_tick = Clock::now();; watch_.wait(kTick)) {
    if (const std::unique_lock lock(reading_, std::try_to_lock); lock) {
      read(Wait::no);
      if (is_exhausted_) break;
    }
    if (Clock::now() < next_tick) continue;
    next_tick = Clock::now() + kTick;
    listener_.tick();
    // A process that it forked may be holding its sockets open.
    if (process_.ending()) hang_up();
  }
  // Its sockets close a moment before it has ended, and a kill would hide how it did.
  for (const Time end = Clock::now() + 4 * kTick; !process_.ending() && Clock::now() < end;)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  process_.kill();
  kill({Status::internal, "the model's Python process " + process_.wait().description});
  listener_.ended(why_.value());
  const std::scoped_lock lock(mutex_);
  has_ended_ = true;
  on_end_.notify_all();
}

void Connection::read(Wait wait) {
  if (is_exhausted_) return;
  const std::span<char> space = buffer_.elements<char>();
  const std::optional<size_t> count = messages_.ours.receive(space.subspan(filled_), wait);
  is_exhausted_ = !count;
  if (count.value_or(0) == 0) return;
  try {
    std::string_view left(space.data(), filled_ + *count);
    size_t needed = 0;
    for (Prefix prefix{}; left.size() >= sizeof prefix;
         left.remove_prefix(std::exchange(needed, 0))) {
      std::memcpy(&prefix, left.data(), sizeof prefix);
      needed = sizeof prefix + prefix.head_bytes + prefix.body_bytes;
      if (left.size() < needed) break;
      dispatch({left.substr(sizeof prefix, prefix.head_bytes),
                left.substr(sizeof prefix + prefix.head_bytes, prefix.body_bytes)});
    }
    Tensor next = buffer_;
    if (needed > space.size() || (left.empty() && space.size() > kLargestKept))
      next = make_buffer(std::max(needed, kSmallBuffer));
    if (next.data() != left.data()) std::memmove(next.data(), left.data(), left.size());
    buffer_ = std::move(next);
    filled_ = left.size();
  } catch (...) {
    is_exhausted_ = true;
    const Failure failure = current_failure();
    kill(
        {Status::internal, "a message from the model's Python process failed: " + failure.message});
  }
}

void Connection::dispatch(const Incoming& message) {
  if (message.op() != "reply") return listener_.received(message);
  if (replies_due_ == 0) reject("it replied to no call");
  (*take_reply_)(message);
  --replies_due_;
}

}  // namespace headrace::server::python
