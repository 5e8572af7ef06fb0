/*
 * A plugin for QEMU 7.2 that counts the instructions that an x86-64 guest executes outside its
 * kernel's image: those of modules and of the JIT. At each mark it writes the count since the last
 * to the file that its argument `log` names. Debian has no header for plugins.
 */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "mark.h"

/* Where the kernel keeps modules and the JIT's code, if it has CONFIG_RANDOMIZE_BASE. */
#define MODULES_ADDRESS 0xffffffffc0000000UL

struct block;
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t plugin, void (*see)(uint64_t, struct block *));
void qemu_plugin_register_vcpu_tb_exec_cb(struct block *block, void (*run)(unsigned, void *),
					  int flags, void *data);
uint64_t qemu_plugin_tb_vaddr(const struct block *block);
size_t qemu_plugin_tb_n_insns(const struct block *block);

int qemu_plugin_version = 1;

static uint64_t count;
static FILE *log_file;

static void add(unsigned cpu, void *instructions)
{
	(void)cpu;
	count += (uintptr_t)instructions;
}

static void mark(unsigned cpu, void *starts)
{
	(void)cpu;
	if (!starts) {
		fprintf(log_file, "%" PRIu64 "\n", count);
		fflush(log_file);
	}
	count = 0;
}

static void see(uint64_t plugin, struct block *block)
{
	uint64_t address = qemu_plugin_tb_vaddr(block);

	(void)plugin;
	if (address >= MODULES_ADDRESS)
		qemu_plugin_register_vcpu_tb_exec_cb(block, add, 0, (void *)qemu_plugin_tb_n_insns(block));
	else if (address - MARK_ADDRESS < 2)
		qemu_plugin_register_vcpu_tb_exec_cb(block, mark, 0, (void *)(address - MARK_ADDRESS));
}

int qemu_plugin_install(uint64_t plugin, const void *info, int argc, char **argv)
{
	(void)info;
	if (argc != 1 || strncmp(argv[0], "log=", 4) || !(log_file = fopen(argv[0] + 4, "w")))
		return 1;
	qemu_plugin_register_vcpu_tb_trans_cb(plugin, see);
	return 0;
}
