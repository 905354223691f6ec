#pragma once
#if __cplusplus >= 201703L
#include <cuda/std/cstdint>
using ::cuda::std::int8_t; using ::cuda::std::int16_t; using ::cuda::std::int32_t;
using ::cuda::std::int64_t; using ::cuda::std::uint8_t; using ::cuda::std::uint16_t;
using ::cuda::std::uint32_t; using ::cuda::std::uint64_t; using ::cuda::std::int_least8_t;
using ::cuda::std::int_least16_t; using ::cuda::std::int_least32_t;
using ::cuda::std::int_least64_t; using ::cuda::std::uint_least8_t;
using ::cuda::std::uint_least16_t; using ::cuda::std::uint_least32_t;
using ::cuda::std::uint_least64_t; using ::cuda::std::int_fast8_t; using ::cuda::std::int_fast16_t;
using ::cuda::std::int_fast32_t; using ::cuda::std::int_fast64_t; using ::cuda::std::uint_fast8_t;
using ::cuda::std::uint_fast16_t; using ::cuda::std::uint_fast32_t;
using ::cuda::std::uint_fast64_t; using ::cuda::std::intptr_t; using ::cuda::std::uintptr_t;
using ::cuda::std::intmax_t; using ::cuda::std::uintmax_t;
#else
// libcu++ needs C++17. These are the types that it would give.
#include <limits.h>
typedef signed char int8_t, int_least8_t, int_fast8_t;
typedef unsigned char uint8_t, uint_least8_t, uint_fast8_t;
typedef signed short int16_t, int_least16_t, int_fast16_t;
typedef unsigned short uint16_t, uint_least16_t, uint_fast16_t;
typedef signed int int32_t, int_least32_t, int_fast32_t;
typedef unsigned int uint32_t, uint_least32_t, uint_fast32_t;
typedef signed long long int64_t, int_least64_t, int_fast64_t, intptr_t, intmax_t;
typedef unsigned long long uint64_t, uint_least64_t, uint_fast64_t, uintptr_t, uintmax_t;
#ifndef INT8_MIN
#define INT8_MIN SCHAR_MIN
#define INT8_MAX SCHAR_MAX
#define UINT8_MAX UCHAR_MAX
#define INT_LEAST8_MIN SCHAR_MIN
#define INT_LEAST8_MAX SCHAR_MAX
#define UINT_LEAST8_MAX UCHAR_MAX
#define INT_FAST8_MIN SCHAR_MIN
#define INT_FAST8_MAX SCHAR_MAX
#define UINT_FAST8_MAX UCHAR_MAX
#define INT8_C(x) x
#define UINT8_C(x) x
#define INT16_MIN SHRT_MIN
#define INT16_MAX SHRT_MAX
#define UINT16_MAX USHRT_MAX
#define INT_LEAST16_MIN SHRT_MIN
#define INT_LEAST16_MAX SHRT_MAX
#define UINT_LEAST16_MAX USHRT_MAX
#define INT_FAST16_MIN SHRT_MIN
#define INT_FAST16_MAX SHRT_MAX
#define UINT_FAST16_MAX USHRT_MAX
#define INT16_C(x) x
#define UINT16_C(x) x
#define INT32_MIN INT_MIN
#define INT32_MAX INT_MAX
#define UINT32_MAX UINT_MAX
#define INT_LEAST32_MIN INT_MIN
#define INT_LEAST32_MAX INT_MAX
#define UINT_LEAST32_MAX UINT_MAX
#define INT_FAST32_MIN INT_MIN
#define INT_FAST32_MAX INT_MAX
#define UINT_FAST32_MAX UINT_MAX
#define INT32_C(x) x
#define UINT32_C(x) x ## U
#define INT64_MIN LLONG_MIN
#define INT64_MAX LLONG_MAX
#define UINT64_MAX ULLONG_MAX
#define INT_LEAST64_MIN LLONG_MIN
#define INT_LEAST64_MAX LLONG_MAX
#define UINT_LEAST64_MAX ULLONG_MAX
#define INT_FAST64_MIN LLONG_MIN
#define INT_FAST64_MAX LLONG_MAX
#define UINT_FAST64_MAX ULLONG_MAX
#define INTPTR_MIN LLONG_MIN
#define INTPTR_MAX LLONG_MAX
#define UINTPTR_MAX ULLONG_MAX
#define INTMAX_MIN LLONG_MIN
#define INTMAX_MAX LLONG_MAX
#define UINTMAX_MAX ULLONG_MAX
#define INT64_C(x) x ## LL
#define UINT64_C(x) x ## ULL
#define INTMAX_C(x) x ## LL
#define UINTMAX_C(x) x ## ULL
#define PTRDIFF_MIN LLONG_MIN
#define PTRDIFF_MAX LLONG_MAX
#endif
#endif
#ifndef SIZE_MAX
#define SIZE_MAX UINT64_MAX
#endif
