// What makes the compiler tell a type. Each $ becomes a prefix that no macro has.
#pragma nv_diag_default 1215, 1444
#pragma nv_diag_warning 2361
namespace $h {
// The compiler keeps typedef names in its messages, so a type goes as the characters of this.
template <class $T> __device__ constexpr const char* $name() { return __PRETTY_FUNCTION__; }
__device__ constexpr int $length(const char* $s) { int $n = 0; while ($s[$n]) ++$n; return $n; }
template <long...> struct $list {};
template <class $A, class $B> struct $join;
template <long... $A, long... $B> struct $join<$list<$A...>, $list<$B...>> {
  typedef $list<$A..., (sizeof...($A) + $B)...> $type;
};
template <int $N> struct $count
  : $join<typename $count<$N / 2>::$type, typename $count<$N - $N / 2>::$type> {};
template <> struct $count<1> { typedef $list<0> $type; };
template <class $T, long... $I> __device__ $list<(unsigned char)$name<$T>()[$I]...> $spell($list<$I...>);

// The numbers are those of `Category`.
template <class $T, bool = __is_enum($T)> struct $kind {
  static const long $v = __is_class($T) || __is_union($T);
};
template <class $T> struct $kind<$T*, false> { static const long $v = 2; };
template <class $T> struct $kind<$T, true> { static const long $v = 3 + (__underlying_type($T)(-1) > 0); };
template <class $T> struct $facts {
  typedef $list<$kind<$T>::$v, sizeof($T), alignof($T), __is_trivially_copyable($T),
    __is_constructible($T, const $T&), __is_polymorphic($T), !__has_trivial_destructor($T)> $type;
};
template <> struct $facts<void> { typedef $list<0, 0, 0, 0, 0, 0, 0> $type; };

// A later query in the same compile takes a result as the kernel would pass it.
template <class $T> struct $object { static const bool $v = __is_class($T) || __is_union($T); };
template <class $T> struct $object<const $T> : $object<$T> {};
#define $vectors($T) template <> struct $object<$T##2> : $object<int> {}; \
  template <> struct $object<$T##3> : $object<int> {};
$vectors(float) $vectors(double) $vectors(int) $vectors(uint)
template <> struct $object<float4> : $object<int> {};
template <class $T, bool = $object<$T>::$v> struct $given { typedef $T $held; typedef $T& $type; };
template <class $T> struct $given<$T, false> { typedef const $T $held; typedef const $T&& $type; };
template <class $T> using $variable = typename $given<$T>::$held;
template <class $T> __device__ typename $given<$T>::$type $passed($T&);
template <class $E> struct $result { static const long $v = 0; typedef $value<$E> $type; };
template <class $T> struct $result<$T&> { static const long $v = 1; typedef $value<$T&> $type; };
template <class $T> struct $result<$T&&> { static const long $v = 3; typedef $value<$T> $type; };
template <class $T> struct $result<const $T&&> : $result<$T> {};
template <class $T> struct $result<const $T&> {
  static const long $v = 2;
  typedef $value<const $T&> $bare;
  template <class $U, bool> struct $kept { typedef $U $type; };
  template <class $U> struct $kept<$U, true> { typedef const $U $type; };
  typedef typename $kept<$bare, $object<$bare>::$v>::$type $type;
};
// Where an operator turns out to have only numbers, Numba gives the type and not C++.
template <class $T> struct $rank { static const int $v = $kind<$T>::$v == 1 || $kind<$T>::$v == 2 ? 8 : 1; };
template <> struct $rank<float> { static const int $v = 2; };
template <> struct $rank<double> { static const int $v = 4; };
template <class $R, int> struct $promoted { typedef $R $type; };
template <class $R> struct $promoted<$R, 1> { typedef long long $type; };
template <class $R> struct $promoted<$R, 3> { typedef double $type; };
template <> struct $promoted<bool, 1> { typedef bool $type; };
template <> struct $promoted<bool, 3> { typedef bool $type; };
template <class $R, class $A, class $B>
using $numbas = typename $promoted<$R, $rank<$value<$A>>::$v | $rank<$value<$B>>::$v>::$type;

template <int $F, class $E> struct $answer {
  typedef $value<$E> $T;
  typedef typename $result<$E>::$type $type;
  typedef decltype($spell<$T>(typename $count<$length($name<$T>())>::$type())) $text;
  typedef typename $facts<$T>::$type $layout;
  typedef $list<$F, $result<$E>::$v> $category;
  template <class $A, class $B> using $as_numba = $answer<$F, $numbas<$E, $A, $B>>;
};
template <class $T> struct $number { __device__ operator $T() const; };
// A parameter takes this in place of a `T`, unless it is a const reference.
template <class $T> struct $copied {
  __device__ operator $T() const;
  __device__ operator const $T&() const volatile = delete;
};
template <class $T, class> struct $dependent { typedef $T $type; };
template <class $T, class $A> using $later = typename $dependent<$T, $A>::$type;
// From C++20, parentheses fill an aggregate too, and narrow without a word.
template <int $F, class $E, bool = __cplusplus >= 202002L && __is_aggregate($E)>
struct $constructed { typedef $answer<$F, $E> $type; };
template <int $F, class $E> struct $constructed<$F, $E, true> {};
template <int $Q, class $A, class $B, class $C> [[deprecated]] __device__ int $tell();

// The debug information has the members only of a class of which there is a variable.
template <class $T, class = void> struct $pointee { typedef $T $type; };
template <class $T> struct $pointee<$T*, decltype(void(sizeof($T)))> { typedef $T $type; };
template <class $T> union $room {
  typename $pointee<$T>::$type $member;
  __device__ $room() {}
  __device__ ~$room() {}
};
}
