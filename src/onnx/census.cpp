// The numbers are the field numbers of onnx.proto.
#include "onnx/census.h"

#include "base/fail.h"
#include "base/limits.h"
#include "onnx/wire.h"

namespace headrace::onnx {
namespace {

class Census {
 public:
  void count_model(std::string_view bytes) {
    for (WireMessage message(bytes); message.next();) {
      switch (message.field()) {
        case 7: count_graph(message.bytes(), 0); break;
        case 25: count_function(message.bytes()); break;
        default: message.skip();
      }
    }
  }

 private:
  void count_graph(std::string_view bytes, int depth) {
    if (depth > limits::kDeepestNesting) {
      fail(ErrorKind::invalid_model, "subgraphs are nested more than {} deep",
           limits::kDeepestNesting);
    }
    for (WireMessage message(bytes); message.next();) {
      switch (message.field()) {
        case 1: count_node(message.bytes(), depth); break;
        case 5:
        case 11:
        case 12:
        case 15: count_declaration(); [[fallthrough]];
        default: message.skip();
      }
    }
  }

  void count_function(std::string_view bytes) {
    for (WireMessage message(bytes); message.next();) {
      switch (message.field()) {
        case 7: count_node(message.bytes(), 0); break;
        case 11: count_attribute(message.bytes(), 0); break;
        case 4:
        case 5: count_declaration(); [[fallthrough]];
        default: message.skip();
      }
    }
  }

  void count_node(std::string_view bytes, int depth) {
    ++nodes_;
    if (nodes_ > limits::kMostNodes)
      fail(ErrorKind::unsupported, "the model has more than {} nodes", limits::kMostNodes);
    for (WireMessage message(bytes); message.next();) {
      if (message.field() == 5) {
        count_attribute(message.bytes(), depth);
      } else {
        message.skip();
      }
    }
  }

  void count_attribute(std::string_view bytes, int depth) {
    for (WireMessage message(bytes); message.next();) {
      if (message.field() == 6) {
        count_graph(message.bytes(), depth + 1);
      } else {
        message.skip();
      }
    }
  }

  void count_declaration() {
    ++declarations_;
    if (declarations_ <= limits::kMostDeclarations) return;
    fail(ErrorKind::unsupported, "the model has more than {} inputs, outputs and initializers",
         limits::kMostDeclarations);
  }

  int64_t nodes_ = 0;
  int64_t declarations_ = 0;
};

}  // namespace

void take_census(std::string_view model) { Census().count_model(model); }

}  // namespace headrace::onnx
