/*
 * replay PACKETS PIN...
 *
 * Test-runs an empty program and then each pinned one on every packet, and fails unless the pinned
 * ones agree. Prints the instructions that each has taken, by a clock that takes a nanosecond for one,
 * and has own.c count them too. Each packet in the file follows its size, as two bytes.
 */
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <err.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "mark.h"

#define RETURN 0xc3

static __u64 mix(__u64 hash, __u64 more)
{
	return (hash ^ more) * 0x100000001b3;
}

/* Gives a hash of all that the runs have left. */
static __u64 replay(int program, FILE *packets)
{
	static unsigned char in[1 << 16], out[1 << 16];
	__u64 hash = 0, instructions = 0;
	__u16 size;

	rewind(packets);
	((void (*)(void))(MARK_ADDRESS + 1))();
	while (fread(&size, sizeof(size), 1, packets) == 1 && fread(in, size, 1, packets) == 1) {
		LIBBPF_OPTS(bpf_test_run_opts, test, .data_in = in, .data_size_in = size,
			    .data_out = out, .data_size_out = sizeof(out));

		if (bpf_prog_test_run_opts(program, &test))
			err(1, "cannot run a program");
		instructions += test.duration;
		hash = mix(mix(hash, test.retval), test.data_size_out);
		for (__u32 i = 0; i < test.data_size_out; i++)
			hash = mix(hash, out[i]);
	}
	((void (*)(void))MARK_ADDRESS)();
	printf("%llu\n", instructions);
	return hash;
}

int main(int argc, char **argv)
{
	struct bpf_insn empty[] = { { .code = BPF_ALU64 | BPF_MOV | BPF_K, .imm = XDP_PASS },
				    { .code = BPF_JMP | BPF_EXIT } };
	void *marks = mmap((void *)MARK_ADDRESS, 2, PROT_READ | PROT_WRITE | PROT_EXEC,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
	FILE *packets;
	__u64 expected;

	if (argc < 3 || !(packets = fopen(argv[1], "r")))
		errx(2, "usage: replay PACKETS PIN...");
	if (marks == MAP_FAILED)
		err(1, "cannot map the marks");
	memset(marks, RETURN, 2);
	replay(bpf_prog_load(BPF_PROG_TYPE_XDP, "empty", "GPL", empty, 2, NULL), packets);
	expected = replay(bpf_obj_get(argv[2]), packets);
	for (int i = 3; i < argc; i++)
		if (replay(bpf_obj_get(argv[i]), packets) != expected)
			errx(1, "%s differs from %s", argv[i], argv[2]);
	return 0;
}
