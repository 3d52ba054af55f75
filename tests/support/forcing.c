/* Takes the runtime's place, so that a test can call any kernel on any rows and operands. */
#include "micro_engine_kernel.h"

/* All words are as wide as a pointer. */
typedef struct operands {
    uintptr_t kernel, parameters, scratch, input_count;
    struct { uintptr_t data, bytes; } spans[]; /* the inputs, then the outputs */
} operands;

extern const me_kernel model_kernels[];

me_span me_input_span(const me_call *call, uint32_t index) {
    const operands *given = (const operands *)call->op;
    const me_span span = {(uint8_t *)given->spans[index].data, (uint32_t)given->spans[index].bytes};
    return span;
}

me_span me_output_span(const me_call *call, uint32_t index) {
    return me_input_span(call, (uint32_t)((const operands *)call->op)->input_count + index);
}

int call_kernel(const void *record, int32_t first_row, int32_t rows) {
    const operands *given = record;
    const me_call call = {
        (const void *)given->parameters, (void *)given->scratch, first_row, rows, NULL, record};
    return (int)model_kernels[given->kernel].run(&call);
}

void me_runner_init(void) {} /* the entry point that the emulator links with */
