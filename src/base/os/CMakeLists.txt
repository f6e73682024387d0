# Each face links a copy of its own, so what must exist once in a process belongs in base/process.h.
string(TOLOWER ${CMAKE_SYSTEM_NAME} system)
file(GLOB sources CONFIGURE_DEPENDS ${system}/*.cpp)
if(NOT sources)
  message(FATAL_ERROR "headrace does not run on ${CMAKE_SYSTEM_NAME}: src/base/os has no folder ${system}")
endif()
headrace_layer(os SOURCES ${sources})
target_link_libraries(headrace_os PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
