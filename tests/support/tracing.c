/* Logs each load and store of an emulated core: as a hook for Unicorn, or, with QEMU defined, as a
 * plugin for that. Built for the host. */
#include <stddef.h>
#include <stdint.h>

enum { CAPACITY = 1 << 22 };

typedef struct entry {
    uint32_t pc, address, bytes, is_write, sp; /* sp is 0 where it is not known */
} entry;

/* Five rows, each one word of a header and then a field of all entries. The count goes on beyond
 * the capacity. The registers are Unicorn's numbers, with 0 for none. */
typedef struct trace {
    uint32_t count, pc[CAPACITY];
    uint32_t pc_register, address[CAPACITY];
    uint32_t sp_register, bytes[CAPACITY];
    uint32_t status_register, is_write[CAPACITY];
    uint32_t unused, sp[CAPACITY];
} trace;

static void record(trace *log, entry access) {
    const uint32_t index = log->count++;
    if (index >= CAPACITY) return;
    log->pc[index] = access.pc;
    log->address[index] = access.address;
    log->bytes[index] = access.bytes;
    log->is_write[index] = access.is_write;
    log->sp[index] = access.sp;
}

#ifndef QEMU

int (*read_register)(void *emulator, int number, void *value);        /* uc_reg_read */
int (*write_register)(void *emulator, int number, const void *value); /* uc_reg_write */

void on_access(void *emulator, int kind, uint64_t address, int bytes, int64_t value, trace *log) {
    enum { UC_MEM_WRITE = 17 };
    entry access = {0, (uint32_t)address, (uint32_t)bytes, kind == UC_MEM_WRITE, 0};
    read_register(emulator, log->pc_register, &access.pc);
    read_register(emulator, log->sp_register, &access.sp);
    record(log, access);
    /* To give a hook its registers, Unicorn also stores the state of an IT block. Translated code
     * expects that to be clear, so it would linger and make later instructions conditional. */
    const uint32_t thumb_and_no_it = UINT32_C(1) << 24;
    if (log->status_register) write_register(emulator, log->status_register, &thumb_and_no_it);
    (void)value;
}

#else

#include <fcntl.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>

/* What this needs of QEMU's plugin interface, whose header distributions do not all ship. */
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*)(uint64_t, void *));
void qemu_plugin_register_vcpu_mem_cb(void *instruction,
                                      void (*)(unsigned, uint32_t, uint64_t, void *),
                                      int registers, int directions, void *context);
size_t qemu_plugin_tb_n_insns(const void *block);
void *qemu_plugin_tb_get_insn(const void *block, size_t index);
uint64_t qemu_plugin_insn_vaddr(const void *instruction);
unsigned qemu_plugin_mem_size_shift(uint32_t info);
bool qemu_plugin_mem_is_store(uint32_t info);

int qemu_plugin_version = QEMU;
static trace *shared;

/* The monitor reads the board's timer on either side of a call. Outside those the log is left
 * alone, since the test may be reading it. */
static void on_access(unsigned core, uint32_t info, uint64_t address, void *pc) {
    const entry access = {(uint32_t)(uintptr_t)pc, (uint32_t)address,
                          1u << qemu_plugin_mem_size_shift(info), qemu_plugin_mem_is_store(info), 0};
    static bool is_in_call;
    if (address == 0x49302018) {
        is_in_call = !is_in_call;
    } else if (is_in_call) {
        record(shared, access);
    }
    (void)core;
}

static void on_translation(uint64_t id, void *block) {
    enum { NO_REGISTERS = 0, LOADS_AND_STORES = 3 };
    for (size_t index = 0; index < qemu_plugin_tb_n_insns(block); index++) {
        void *instruction = qemu_plugin_tb_get_insn(block, index);
        void *pc = (void *)(uintptr_t)qemu_plugin_insn_vaddr(instruction);
        qemu_plugin_register_vcpu_mem_cb(instruction, on_access, NO_REGISTERS, LOADS_AND_STORES, pc);
    }
    (void)id;
}

/* Its one argument is log=FILE, which the test has mapped too. */
int qemu_plugin_install(uint64_t id, const void *about, int count, char **arguments) {
    const int file = open(arguments[0] + strlen("log="), O_RDWR);
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
    (void)about, (void)count;
    return shared == MAP_FAILED;
}

#endif
