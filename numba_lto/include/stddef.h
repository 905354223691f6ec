#pragma once
#include <cuda/std/cstddef>
using ::cuda::std::nullptr_t;
// libcu++'s definition is not a constant expression.
#undef offsetof
#define offsetof(type, member) __INTADDR__(&(((type*) 0)->member))
