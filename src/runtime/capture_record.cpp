#include "runtime/capture_record.h"

#include "base/fail.h"

namespace headrace::runtime {

void CaptureRecord::note(const CallShapes& shapes, const std::string& reader) {
  const Key key = key_of(shapes.ranks, shapes.symbols);
  const std::scoped_lock lock(mutex_);
  readers_.insert(key, {}) = reader;
}

void CaptureRecord::guess(const CallShapes& shapes, const std::string& reader) {
  const std::scoped_lock lock(mutex_);
  readers_.insert(key_of(shapes.ranks, shapes.symbols), reader);
}

void CaptureRecord::require_capturable(const CallShapes& shapes, const Signature& signature) {
  const std::scoped_lock lock(mutex_);
  const std::string* reader = readers_.find(key_of(shapes.ranks, shapes.symbols));
  if (reader == nullptr) {
    fail(
        ErrorKind::invalid_argument,
        "cannot capture a run whose shapes are new ({}); before capturing, run the model with them "
        "or call prepare",
        signature.describe(shapes));
  }
  if (reader->empty()) return;
  fail(ErrorKind::invalid_argument,
       "cannot capture this model: {} needs a tensor's values on the host, as a data-dependent "
       "shape "
       "or branch does; run it outside the capture",
       *reader);
}

}  // namespace headrace::runtime
