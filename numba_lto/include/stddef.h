#pragma once
#if __cplusplus >= 201703L
#include <cuda/std/cstddef>
#endif
#if __cplusplus >= 201103L
typedef decltype(nullptr) nullptr_t;
#endif
// libcu++'s definition is not a constant expression.
#undef offsetof
#define offsetof(type, member) __INTADDR__(&(((type*) 0)->member))
