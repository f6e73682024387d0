// Preloaded into a server: runs a kernel that traps, once the file named by TRAP_WHEN exists. That
// poisons the process's CUDA context, as a faulty kernel of any library would.
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

static const char kKernel[] =
    ".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry fail() { trap; }";

static void* trap_when_asked(void* path) {
  while (access(path, F_OK) != 0) usleep(10000);
  void *driver = dlopen("libcuda.so.1", RTLD_NOW), *context, *module, *kernel;
  int (*retain)(void**, int) = dlsym(driver, "cuDevicePrimaryCtxRetain");
  int (*make_current)(void*) = dlsym(driver, "cuCtxSetCurrent");
  int (*load)(void**, const void*) = dlsym(driver, "cuModuleLoadData");
  int (*find)(void**, void*, const char*) = dlsym(driver, "cuModuleGetFunction");
  int (*launch)(void*, int, int, int, int, int, int, int, void*, void**, void**) =
      dlsym(driver, "cuLaunchKernel");
  if (retain(&context, 0) || make_current(context) || load(&module, kKernel) ||
      find(&kernel, module, "fail") || launch(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL)) {
    abort();
  }
  return NULL;
}

__attribute__((constructor)) static void start(void) {
  // The thread inherits this mask, and so leaves SIGTERM to the server.
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before);
  pthread_t thread;
  pthread_create(&thread, NULL, trap_when_asked, getenv("TRAP_WHEN"));
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}
