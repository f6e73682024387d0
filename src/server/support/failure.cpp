#include "support/failure.h"

#include <new>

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
    return {status_of(error.kind()), error.what()};
  } catch (const std::bad_alloc&) {
    return {Status::unavailable, "out of memory"};
  } catch (const std::exception& error) {
    return {Status::internal, error.what()};
  }
}

}  // namespace headrace::server
