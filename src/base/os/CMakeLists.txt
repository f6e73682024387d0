# Each face links a copy of its own, so what must exist once in a process belongs in base/process.h.
string(TOLOWER ${CMAKE_SYSTEM_NAME} system)
file(GLOB sources CONFIGURE_DEPENDS ${system}/*.cpp)
if(NOT sources)
  message(FATAL_ERROR "headrace does not run on ${CMAKE_SYSTEM_NAME}: src/base/os has no folder ${system}")
endif()
headrace_layer(os SOURCES error.cpp file.cpp ${sources})
target_link_libraries(headrace_os PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

if(WIN32)
  target_link_libraries(headrace_os PUBLIC ntdll synchronization ws2_32)
  # See windows/standard_library.cpp. A library's own calls come after this archive, hence the -u.
  set(imported CreateDirectoryW CreateFileW DeleteFileW GetFileAttributesW MoveFileExW
               RemoveDirectoryW _wchmod _wfopen _wmkdir _wopen _wstat64)
  list(TRANSFORM imported PREPEND __imp_)
  foreach(name ${imported} fopen fopen64 _wopendir _wreaddir _wclosedir
               _ZNSt6chrono3_V212steady_clock3nowEv)
    target_link_options(headrace_os INTERFACE LINKER:--wrap=${name})
  endforeach()
  target_link_options(headrace_os INTERFACE -u__wrap_fopen)
endif()
