// Whether this build has Gloo. Each source file of this folder that needs Gloo
// is empty without it.
#ifndef WORKER_GLOO_AVAILABLE_H_
#define WORKER_GLOO_AVAILABLE_H_

#if __has_include(<gloo/context.h>) && !defined(MUSTER_WITHOUT_GLOO)
#define MUSTER_HAS_GLOO 1
#else
#define MUSTER_HAS_GLOO 0
#endif

#endif  // WORKER_GLOO_AVAILABLE_H_
