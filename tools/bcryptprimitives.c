/* Modules written in Rust, such as pydantic's, import ProcessPrng from this library of Windows, which Wine 8 lacks. */
#include <stddef.h>

unsigned char SystemFunction036(void *buffer, unsigned long size); /* RtlGenRandom, in advapi32.dll */

__declspec(dllexport) int ProcessPrng(unsigned char *buffer, size_t size) { return SystemFunction036(buffer, size); }

int DllMainCRTStartup(void *module, unsigned long reason, void *reserved) { return 1; }
