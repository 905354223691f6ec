extern "C" int f(float* result, float x) {
  *result = x;
  return 0;
}
