#pragma once
#include <cuda/std/cstddef>
using ::cuda::std::nullptr_t;
#ifndef offsetof
#define offsetof(type, member) ((size_t) __INTADDR__(&((type*) 0)->member))
#endif
