// What the generated wrappers and queries use. Each $ becomes a prefix that no macro has.
#line 1 "numba_lto_wrappers"
#pragma nv_diag_suppress 174, 177, 550, 1056, 2361
#define $inline static __device__ __forceinline__
namespace $h {
template <class $T> using $is = $T;
template <class $A, class $B> struct $same { static const bool $v = false; };
template <class $A> struct $same<$A, $A> { static const bool $v = true; };

// The type in which Python has a value.
template <class $T> struct $plain { typedef $T $type; };
template <> struct $plain<char> { typedef signed char $type; };
template <> struct $plain<long> { typedef long long $type; };
template <> struct $plain<unsigned long> { typedef unsigned long long $type; };
template <class $T> struct $plain<const $T> : $plain<$T> {};
template <class $T> struct $plain<volatile $T> : $plain<$T> {};
template <class $T> struct $plain<const volatile $T> : $plain<$T> {};
template <class $T> struct $plain<$T&> : $plain<$T> {};
template <class $T> struct $plain<$T&&> : $plain<$T> {};
template <class $T, size_t $N> struct $plain<$T (&)[$N]> { typedef $T* $type; };
template <class $T> using $value = typename $plain<$T>::$type;

// A number goes as a const temporary, so that C++ cannot write where Python would not see it.
template <class $T> $inline const $T&& $fixed(const $T& $x) { return static_cast<const $T&&>($x); }
template <class $T, size_t $N> $inline auto $fixed($T (&$x)[$N]) -> $T (&)[$N] { return $x; }
template <class $T, size_t $N> $inline auto $fixed(const $T (&$x)[$N]) -> const $T (&)[$N] { return $x; }
// A parameter that is an rvalue reference needs a copy that is not const.
template <class $T> $inline $T $loose(const $T&& $x) { return $x; }
template <class $T> $inline $T& $loose($T& $x) { return $x; }
template <class $T> $inline $T* $address($T& $x) { return ($T*)&(const volatile char&)$x; }
template <class $T> $inline $T* $address(const $T&&) = delete;
template <class $T> $inline $T* $pointed($T& $x) { return $address($x); }
template <class $T> $inline const $T&& $pointed(const $T&& $x) { return $fixed($x); }
template <class $T> $inline const volatile void* $raw($T* $x) { return $x; }
$inline const volatile void* $raw(decltype(nullptr)) { return nullptr; }
$inline long long $wrapped(long long $index, long long $extent) {
  return $index < 0 ? $index + $extent : $index;
}
// In Python an enum is also its number, and a pointer needs no cast.
template <bool> struct $only {};
template <> struct $only<true> { typedef void $type; };
template <class $P, class $T, class = typename $only<
  __is_enum($value<$P>) != __is_enum($T) || $same<$T, void*>::$v>::$type>
$inline $value<$P> $converted(const $T& $x) { return ($value<$P>)$x; }

$inline bool $within(const volatile void* $p, const volatile void* $start, size_t $size) {
  return (size_t)((const volatile char*)$p - (const volatile char*)$start) < $size;
}

// Whether a local object may be reached through one of the arguments.
$inline bool $reached(const void*) { return false; }
template <class $T> $inline bool $through(const void* $p, const $T& $x, long) {
  return (__is_class($T) || __is_union($T)) && $within($p, $address($x), sizeof($T));
}
template <class $T> $inline bool $through(const void*, $T* $x, int) { return $x && __isLocal((void*)$x); }
template <class $T> $inline void* $inner($T& $x) {
  void** $words = (void**)$address($x);
  size_t $i = alignof($T) < 8 ? 0 : sizeof($T) / 8;
  while ($i && !__isLocal($words[$i - 1])) --$i;
  return $i ? $words[$i - 1] : nullptr;
}
template <class $T, class... $R> $inline bool $reached(const void* $p, $T& $x, $R&... $rest) {
  return $through($p, $x, 0) || $reached($p, $rest...);
}
// Return the address of a result, or of its copy in `room` if it is a temporary of the call.
template <class $T, class... $A> $inline auto* $kept($T&& $x, void* $room, $A&&... $arguments) {
  auto* $p = $address($x);
  return $reached($p, $arguments...) || !__isLocal($p) ? $p : ::new ($room) auto(($T&&)$x);
}

// Return the first of the slots at `room` into which none of the pointers points.
$inline bool $taken(void*, size_t) { return false; }
template <class... $P> $inline bool $taken(void* $slot, size_t $size, void* $p, $P... $rest) {
  return $within($p, $slot, $size) || $taken($slot, $size, $rest...);
}
template <size_t $stride, class... $P> $inline void* $vacant(void* $room, $P... $pointers) {
  char* $slot = (char*)$room;
#pragma unroll
  for (int $i = 0; $i < sizeof...($P); ++$i) $slot += $taken($slot, $stride, $pointers...) * $stride;
  return $slot;
}

// Before `source` is assigned to `place`, its contents go to `copy`, and so do the names for them.
template <class $T> $inline void $save($T& $place, void* $copy) {
  struct alignas($T) $bytes { char $data[sizeof($T)]; };
  memcpy(($bytes*)$copy, ($bytes*)$address($place), sizeof($T));
}
template <size_t $room> $inline void* $followed(void* $name, void* $place, void* $source, void* $copy) {
  bool $moves = $place != $source && $within($name, $place, $room);
  return $moves ? (char*)$copy + ((char*)$name - (char*)$place) : $name;
}
}
