// The distribution's gRPC is not instrumented, so TSan would see its memory
// change hands but not its locks. Through the linker's --wrap, TSan ignores
// what gRPC does on its own threads, and within the wait for a completion.
#include <grpc/support/time.h>

#include <memory>

#define NEW_THREAD "_ZN9grpc_core6ThreadC1EPKcPFvPvES3_PbRKNS0_7OptionsE"
#define NEXT "_ZN4grpc15CompletionQueue17AsyncNextInternalEPPvPb12gpr_timespec"

extern "C" {
void AnnotateIgnoreWritesBegin(const char* file, int line);
void AnnotateIgnoreWritesEnd(const char* file, int line);
}

namespace muster {

using ThreadBody = void (*)(void*);

void RealNewThread(void* thread, const char* name, ThreadBody body,
                   void* argument, bool* started,
                   const void* options) asm("__real_" NEW_THREAD);
void NewThread(void* thread, const char* name, ThreadBody body, void* argument,
               bool* started, const void* options) asm("__wrap_" NEW_THREAD);
int RealNext(void* queue, void** tag, bool* ok,
             gpr_timespec deadline) asm("__real_" NEXT);
int Next(void* queue, void** tag, bool* ok,
         gpr_timespec deadline) asm("__wrap_" NEXT);

namespace {

struct UnseenThread {
  ThreadBody body;
  void* argument;
};

// In TSan, ignoring writes ignores reads too.
void RunUnseen(void* argument) {
  AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
  {
    const std::unique_ptr<UnseenThread> thread(
        static_cast<UnseenThread*>(argument));
    thread->body(thread->argument);
  }
  AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
}

}  // namespace

void NewThread(void* thread, const char* name, ThreadBody body, void* argument,
               bool* started, const void* options) {
  RealNewThread(thread, name, RunUnseen, new UnseenThread{body, argument},
                started, options);
}

int Next(void* queue, void** tag, bool* ok, gpr_timespec deadline) {
  AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
  const int status = RealNext(queue, tag, ok, deadline);
  AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
  return status;
}

}  // namespace muster
