// A module for the dynamic loader (see rtld-audit(7)), which `headrace exec` names in LD_AUDIT. It
// answers each request for ONNX Runtime's library with the stand-in that lies beside it, and
// reports a real ONNX Runtime that gets in under another name.
//
// The loader calls it under its own lock, in a namespace with no C++ library.
#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace {

std::array<char, PATH_MAX> stand_in;
bool is_stand_in_loaded = false;

std::string_view file_name(std::string_view path) {
  path.remove_prefix(path.rfind('/') + 1);
  return path;
}

/// Read from LD_AUDIT, since `dladdr` crashes this early in some versions of glibc, such as 2.31.
std::string_view own_folder() {
  const char* variable = std::getenv("LD_AUDIT");
  std::string_view modules = variable != nullptr ? variable : "";
  const size_t name = modules.find("/libheadrace_audit.so");
  if (name == std::string_view::npos) return {};
  modules.remove_suffix(modules.size() - name - 1);
  modules.remove_prefix(modules.rfind(':') + 1);
  return modules;
}

bool consume(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

void consume_all(std::string_view& text, std::string_view characters) {
  text.remove_prefix(std::min(text.find_first_not_of(characters), text.size()));
}

/// libonnxruntime.so with any version, and with the hash that auditwheel adds to a bundled library.
bool names_onnxruntime(std::string_view path) {
  std::string_view name = file_name(path);
  if (!consume(name, "libonnxruntime")) return false;
  if (consume(name, "-")) consume_all(name, "0123456789abcdef");
  if (!consume(name, ".so")) return false;
  consume_all(name, ".0123456789");
  return name.empty();
}

template <class T>
const T* dynamic_table(const link_map& object, ElfW(Sxword) tag) {
  for (const ElfW(Dyn)* entry = object.l_ld; entry != nullptr && entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag != tag) continue;
    // The loader has added the base, unless the section is read-only.
    const ElfW(Addr) address = entry->d_un.d_ptr;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<const T*>(address < object.l_addr ? address + object.l_addr : address);
  }
  return nullptr;
}

/// Reads the object's GNU hash table, since `dlsym` cannot be asked about one that is still
/// loading.
bool exports(const link_map& object, std::string_view name) {
  struct Header {
    uint32_t bucket_count, first_symbol, bloom_words, bloom_shift;
  };
  const auto* header = dynamic_table<Header>(object, DT_GNU_HASH);
  const auto* symbols = dynamic_table<ElfW(Sym)>(object, DT_SYMTAB);
  const auto* strings = dynamic_table<char>(object, DT_STRTAB);
  if (header == nullptr || symbols == nullptr || strings == nullptr || header->bucket_count == 0)
    return false;
  const auto* bloom = reinterpret_cast<const ElfW(Addr)*>(header + 1);
  const auto* buckets = reinterpret_cast<const uint32_t*>(bloom + header->bloom_words);
  const uint32_t* chains = buckets + header->bucket_count;

  uint32_t hash = 5381;
  for (const char letter : name) hash = hash * 33 + static_cast<unsigned char>(letter);
  uint32_t index = buckets[hash % header->bucket_count];
  if (index == STN_UNDEF) return false;
  for (;; ++index) {
    const ElfW(Sym)& symbol = symbols[index];
    if (symbol.st_shndx != SHN_UNDEF && name == strings + symbol.st_name) return true;
    const bool ends_chain = (chains[index - header->first_symbol] & 1) != 0;
    if (ends_chain) return false;
  }
}

bool is_real_onnxruntime(const link_map& object) {
  if (exports(object, "headrace_load_operator_library")) return false;
  return exports(object, "OrtGetApiBase") || exports(object, "PyInit_onnxruntime_pybind11_state");
}

}  // namespace

#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

unsigned la_version(unsigned /*newest*/) {
  const std::string_view folder = own_folder();
  if (folder.empty()) return 0;
  std::snprintf(stand_in.data(), stand_in.size(), "%.*slibonnxruntime.so.1",
                static_cast<int>(folder.size()), folder.data());
  return 1;  // Later versions changed only calls that this lacks.
}

// Symbol versions are checked against the name that was asked for, and the loader gives a library
// that name only as it maps it, or if the search led to it. So once the stand-in is mapped, a bare
// name is left alone and the first path that is tried for it is replaced.
char* la_objsearch(const char* name, uintptr_t* /*cookie*/, unsigned stage) {
  const bool will_be_searched = stage == LA_SER_ORIG && file_name(name) == name;
  const bool is_replaced = names_onnxruntime(name) && !(is_stand_in_loaded && will_be_searched);
  return is_replaced ? stand_in.data() : const_cast<char*>(name);
}

unsigned la_objopen(link_map* object, Lmid_t /*space*/, uintptr_t* /*cookie*/) {
  const std::string_view path = object->l_name;
  if (path == stand_in.data()) is_stand_in_loaded = true;
  if (is_real_onnxruntime(*object)) {
    dprintf(STDERR_FILENO,
            "headrace: process %d has loaded a real ONNX Runtime, in %s; models that it runs there "
            "do not run on headrace\n",
            getpid(), path.empty() ? "its executable" : object->l_name);
  }
  return 0;
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility pop
