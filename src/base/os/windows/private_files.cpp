#include "base/os/private_files.h"

#include "base/os/windows/win32.h"

#include <aclapi.h>
#include <sddl.h>

#include <array>
#include <random>
#include <system_error>

namespace headrace::os {
namespace {

namespace fs = std::filesystem;

struct LocalDeleter {
  void operator()(void* memory) const { LocalFree(memory); }
};
using LocalMemory = std::unique_ptr<void, LocalDeleter>;

PSID this_user() {
  alignas(TOKEN_USER) static std::array<std::byte, sizeof(TOKEN_USER) + SECURITY_MAX_SID_SIZE> user;
  [[maybe_unused]] static const BOOL is_known = [] {
    DWORD size = 0;
    return GetTokenInformation(GetCurrentProcessToken(), TokenUser, user.data(), user.size(),
                               &size);
  }();
  return reinterpret_cast<const TOKEN_USER*>(user.data())->User.Sid;
}

bool is_trusted(PSID account) {
  return account != nullptr && (EqualSid(account, this_user()) != 0 ||
                                IsWellKnownSid(account, WinBuiltinAdministratorsSid) != 0 ||
                                IsWellKnownSid(account, WinLocalSystemSid) != 0);
}

/// Who owns a file, and who may do what with it.
class Permissions {
 public:
  explicit Permissions(HANDLE file) {
    PSECURITY_DESCRIPTOR descriptor = nullptr;
    GetSecurityInfo(file, SE_FILE_OBJECT, OWNER_SECURITY_INFORMATION | DACL_SECURITY_INFORMATION,
                    &owner_, nullptr, &rules_, nullptr, &descriptor);
    memory_.reset(descriptor);
  }

  bool has_trusted_owner() const { return is_trusted(owner_); }

  bool others_may_write() const {
    constexpr ACCESS_MASK kWriting =
        FILE_WRITE_DATA | FILE_APPEND_DATA | WRITE_DAC | WRITE_OWNER | GENERIC_WRITE | GENERIC_ALL;
    if (rules_ == nullptr) return true;
    void* entry = nullptr;
    for (DWORD i = 0; GetAce(rules_, i, &entry) != 0; ++i) {
      auto& rule = *static_cast<ACCESS_ALLOWED_ACE*>(entry);
      if (rule.Header.AceType == ACCESS_DENIED_ACE_TYPE || (rule.Mask & kWriting) == 0) continue;
      if (rule.Header.AceType != ACCESS_ALLOWED_ACE_TYPE || !is_trusted(&rule.SidStart))
        return true;
    }
    return false;
  }

 private:
  LocalMemory memory_;
  PSID owner_ = nullptr;
  ACL* rules_ = nullptr;
};

/// For a new file or folder that only this user may open, whatever its parent allows.
class PrivateAccess {
 public:
  PrivateAccess() {
    wchar_t* user = nullptr;
    if (ConvertSidToStringSidW(this_user(), &user) == 0) throw std::bad_alloc();
    const LocalMemory user_memory(user);
    const std::wstring rules = std::wstring(L"D:P(A;OICI;FA;;;") + user + L')';
    if (ConvertStringSecurityDescriptorToSecurityDescriptorW(
            rules.c_str(), SDDL_REVISION_1, &attributes_.lpSecurityDescriptor, nullptr) == 0)
      throw std::bad_alloc();
    memory_.reset(attributes_.lpSecurityDescriptor);
  }

  SECURITY_ATTRIBUTES* get() { return &attributes_; }

 private:
  SECURITY_ATTRIBUTES attributes_{sizeof attributes_, nullptr, FALSE};
  LocalMemory memory_;
};

fs::path with_random_ending(fs::path prefix) {
  std::random_device random;
  return prefix += std::to_string(uint64_t{random()} << 32 | random());
}

}  // namespace

std::optional<std::string> read_trusted_file(const fs::path& path, uint64_t most_bytes) {
  constexpr DWORD kNotRegular = FILE_ATTRIBUTE_DIRECTORY | FILE_ATTRIBUTE_REPARSE_POINT;
  const Handle file = open_existing(path, GENERIC_READ, FILE_FLAG_OPEN_REPARSE_POINT);
  BY_HANDLE_FILE_INFORMATION status{};
  if (!file || GetFileInformationByHandle(file.get(), &status) == 0) return std::nullopt;
  const Permissions permissions(file.get());
  if ((status.dwFileAttributes & kNotRegular) != 0 || !permissions.has_trusted_owner() ||
      permissions.others_may_write() || status.nFileSizeHigh != 0 ||
      status.nFileSizeLow > most_bytes)
    return std::nullopt;
  std::string bytes(status.nFileSizeLow, '\0');
  DWORD count = 0;
  ReadFile(file.get(), bytes.data(), bytes.size(), &count, nullptr);
  if (count != bytes.size()) return std::nullopt;
  return bytes;
}

bool make_own_folder(const fs::path& folder) {
  std::error_code shown_below;
  fs::create_directories(folder.parent_path(), shown_below);
  CreateDirectoryW(folder.c_str(), PrivateAccess().get());
  const Handle made = open_existing(folder, READ_CONTROL, FILE_FLAG_OPEN_REPARSE_POINT);
  return made && Permissions(made.get()).has_trusted_owner();
}

std::optional<fs::path> write_unique_file(const fs::path& prefix, std::string_view bytes) {
  fs::path path = with_random_ending(prefix);
  Handle file = own(CreateFileW(path.c_str(), GENERIC_WRITE, 0, PrivateAccess().get(), CREATE_NEW,
                                FILE_ATTRIBUTE_NORMAL, nullptr));
  if (!file) return std::nullopt;
  DWORD count = 0;
  WriteFile(file.get(), bytes.data(), bytes.size(), &count, nullptr);
  file.reset();
  if (count == bytes.size()) return path;
  DeleteFileW(path.c_str());
  return std::nullopt;
}

std::optional<fs::path> make_unique_folder(const fs::path& prefix) {
  fs::path path = with_random_ending(prefix);
  PrivateAccess access;
  if (CreateDirectoryW(path.c_str(), access.get()) != 0) return path;
  set_errno_from_windows();
  return std::nullopt;
}

}  // namespace headrace::os
