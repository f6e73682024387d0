#include "support/failure.h"

#include <new>
#include <system_error>

#include "headrace/error.h"

namespace headrace::server {
namespace {

Status status_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::no_such_file:
    case ErrorKind::not_onnx:
    case ErrorKind::invalid_model:
    case ErrorKind::invalid_argument: return Status::invalid_argument;
    case ErrorKind::unsupported: return Status::unsupported;
    case ErrorKind::out_of_memory: return Status::unavailable;
    case ErrorKind::cancelled: return Status::cancelled;
    default: return Status::internal;
  }
}

}  // namespace

Failure current_failure() {
  try {
    throw;
  } catch (const Refusal& refusal) {
    return {refusal.status(), refusal.what()};
  } catch (const Error& error) {
    return {status_of(error.kind()), on_one_line(error.what())};
  } catch (const std::bad_alloc&) {
    return {Status::unavailable, "out of memory"};
  } catch (const std::system_error& error) {
    // The second is what a thread that gets no stack throws.
    const bool lacks_memory = error.code() == std::errc::not_enough_memory ||
                              error.code() == std::errc::resource_unavailable_try_again;
    return {lacks_memory ? Status::unavailable : Status::internal, error.what()};
  } catch (const std::exception& error) {
    return {Status::internal, error.what()};
  }
}

}  // namespace headrace::server
