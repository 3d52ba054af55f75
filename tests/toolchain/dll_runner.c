/* A Windows program without a C library. It loads model.dll by name, as Python does, and runs it
 * on input.bin into output.bin. Its exit status is the number of the stage that failed. */
#include "micro_engine.h"

void *LoadLibraryA(const char *name);
void *GetProcAddress(void *library, const char *name);
int _lopen(const char *name, int mode);
int _lcreat(const char *name, int attributes);
unsigned _lread(int file, void *data, unsigned bytes);
unsigned _lwrite(int file, const void *data, unsigned bytes);
void ExitProcess(unsigned status);

#define CALL(function, ...) ((__typeof__(function) *)GetProcAddress(library, #function))(__VA_ARGS__)

me_status net_init(me_engine *, void *arena, size_t arena_bytes, void *state, size_t state_bytes);

static ME_ALIGNED uint8_t arena[1 << 16], input[1 << 12];

static unsigned run(void) {
    void *library = LoadLibraryA("model.dll");
    me_engine engine;
    me_tensor_info info;
    const void *output;
    if (library == NULL) return 1;
    _lread(_lopen("input.bin", 0), input, sizeof input);
    if (CALL(net_init, &engine, arena, sizeof arena, NULL, 0)) return 2;
    if (CALL(me_register_input_data, &engine, 0, input, NULL)) return 3;
    if (CALL(me_run, &engine)) return 4;
    const int file = _lcreat("output.bin", 0);
    for (uint32_t index = 0; CALL(me_get_output_info, &engine, index, &info) == ME_OK; index++) {
        if (CALL(me_get_output_data, &engine, index, &output, NULL, NULL)) return 5;
        _lwrite(file, output, info.bytes);
    }
    return 0;
}

void wWinMainCRTStartup(void) { ExitProcess(run()); }
