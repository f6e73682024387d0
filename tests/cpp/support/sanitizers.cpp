// The sanitizers cannot see inside NVIDIA's driver, and take its own locks and caches for faults.
#define EXPORTED extern "C" __attribute__((visibility("default")))

EXPORTED const char* __lsan_default_suppressions() { return "leak:libcuda.so\n"; }
EXPORTED const char* __lsan_default_options() { return "print_suppressions=0"; }
// Nor can they see libstdc++ count the references to an exception that crosses threads.
EXPORTED const char* __tsan_default_suppressions() {
  return "called_from_lib:libcuda.so.1\n"
         "race:std::__exception_ptr::exception_ptr::_M_release\n";
}
