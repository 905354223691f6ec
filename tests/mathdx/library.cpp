// Calls NVRTC as libmathdx does: with headers in memory, and a name that has no folder.
#include <csignal>
#include <nvrtc.h>

extern "C" int compile(const char* source, int headers, const char** texts, const char** names,
                       int count, const char** options, char* output, int signal) {
  if (signal) raise(signal);
  nvrtcProgram program;
  if (nvrtcCreateProgram(&program, source, "program.cu", headers, texts, names)) return -1;
  size_t size = 0;
#ifdef UNKNOWN_CALL
  nvrtcAddNameExpression(program, "&variable");
#endif
  if (nvrtcCompileProgram(program, count, options)) {
    nvrtcGetProgramLogSize(program, &size);
    nvrtcGetProgramLog(program, output);
  } else if (!nvrtcGetLTOIRSize(program, &size) && size) {
    nvrtcGetLTOIR(program, output);
  } else {
    nvrtcGetPTXSize(program, &size);
    nvrtcGetPTX(program, output);
  }
  nvrtcDestroyProgram(&program);
  return size;
}
