/* Takes the runtime's place, so that a test can call any kernel on any rows and operands. */
#include "micro_engine_kernel.h"

/* All words are as wide as a pointer. */
typedef struct operands {
    uintptr_t kernel, parameters, scratch, input_count;
    struct { uintptr_t data, bytes, start; } spans[]; /* the inputs, then the outputs */
} operands;

extern const me_kernel model_kernels[];

me_span me_find_input_(const me_call *call, uint32_t index) {
    const operands *given = (const operands *)call->op;
    const me_span span = {(uint8_t *)given->spans[index].data, (uint32_t)given->spans[index].bytes,
                          (uint32_t)given->spans[index].start};
    return span;
}

me_span me_find_output_(const me_call *call, uint32_t index) {
    return me_find_input_(call, (uint32_t)((const operands *)call->op)->input_count + index);
}

int call_kernel(const void *record, int32_t first_row, int32_t rows) {
    const operands *given = record;
    me_call call;
    call.parameters = (const void *)given->parameters;
    call.scratch = (void *)given->scratch;
    call.first_row = first_row;
    call.rows = rows;
    call.engine = NULL;
    call.op = record;
    call.output_ = me_find_output_(&call, 0);
    for (uint32_t index = 0; index < ME_CALL_INPUTS_ && index < given->input_count; index++) {
        call.inputs_[index] = me_find_input_(&call, index);
    }
    return (int)model_kernels[given->kernel].run(&call);
}

void me_runner_init(void) {} /* the entry point that the emulator links with */
