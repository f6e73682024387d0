// The library drops a tensor on whichever thread its work ends, and perhaps as Python shuts down. A
// thread that then asked for the GIL would be unwound, which aborts the process.
#pragma once

#include <memory>
#include <utility>

namespace headrace::python {

/// Calls `destroy`, unless Python has begun to shut down. The shutdown waits for it.
void destroy_while_python_lives(void* object, void (*destroy)(void*));

/// For `atexit`. Call it without the GIL.
void stop_destroying();

/// For what holds Python's objects, and takes the GIL to let go of them.
template <class T, class... Arguments>
std::shared_ptr<T> make_owner(Arguments&&... arguments) {
  return {new T(std::forward<Arguments>(arguments)...), [](T* owner) {
            destroy_while_python_lives(owner, [](void* object) { delete static_cast<T*>(object); });
          }};
}

}  // namespace headrace::python
