/* Runs three models in turn in one arena. QEMU exits with 0 if each gives the right bytes, and
 * passes its self-test within its bound on the stack. */
#include "block.h"
#include "digits.h"
#include "sum.h"

#include "cases.h"

static ME_ARENA uint8_t arena[BLOCK_ARENA_BYTES + DIGITS_ARENA_BYTES];
static ME_ALIGNED uint8_t state[SUM_STATE_BYTES];

static bool gives(me_config config, const void *input, const uint8_t *right, size_t bytes) {
    me_engine engine;
    const void *output = NULL;
    bool good = me_init(&engine, &config) == ME_OK &&
                me_register_input_data(&engine, 0, input, NULL) == ME_OK &&
                me_run(&engine) == ME_OK &&
                me_get_output_data(&engine, 0, &output, NULL, NULL) == ME_OK;
    while (good && bytes-- != 0) good = ((const uint8_t *)output)[bytes] == right[bytes];
    return good;
}

__attribute__((noinline)) static bool passes(me_config config, me_status (*self_test)(me_engine *),
                                             uint32_t stack_bytes) {
    static me_engine engine;
    volatile uint32_t *top;
    __asm__ volatile("mov %0, sp" : "=r"(top));
    volatile uint32_t *const bound = top - stack_bytes / 4;
    bool good = me_init(&engine, &config) == ME_OK;
    for (int word = 1; word <= 256; word++) bound[-word] = 0xA5A5A5A5u;
    good = good && self_test(&engine) == ME_OK;
    for (int word = 1; word <= 256; word++) good = good && bound[-word] == 0xA5A5A5A5u;
    return good;
}

#define CONFIG(name) name##_config(arena, sizeof arena, state, sizeof state)
#define IS_RIGHT(name, NAME)                                             \
    (gives(CONFIG(name), name##_in, name##_out, sizeof name##_out) && \
     passes(CONFIG(name), name##_self_test, NAME##_STACK_BYTES))

__attribute__((noinline)) static bool all_are_right(void) {
    return IS_RIGHT(digits, DIGITS) && IS_RIGHT(block, BLOCK) && IS_RIGHT(sum, SUM);
}

/* Semihosting's SYS_EXIT. */
static void stop(bool good) {
    __asm__ volatile("mov r1, %0\n movs r0, #0x18\n bkpt 0xAB"
                     : : "r"(good ? 0x20026 : 0x20023) : "r0", "r1");
}

static void fault(void) { stop(false); }

void reset(void) {
#ifdef __ARM_FP
    *(volatile uint32_t *)0xE000ED88 = 0xF00000; /* turns the FPU on */
#endif
#ifdef TRAP_UNALIGNED
    *(volatile uint32_t *)0xE000ED14 |= 8; /* UNALIGN_TRP */
#endif
    stop(all_are_right());
}

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t stack;
    void (*handlers[3])(void);
} vectors = {0x20080000, {reset, fault, fault}};
