// SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0
/*
 * The loader for the modules that kopsc writes, and the requests that its device takes.
 *
 * It offers each entry of a module as a kfunc of that module, binds the module's imports, and
 * admits one stub program for each entry. A stub calls its entry directly, so a packet meets the
 * loader only if its run is long, is cancelled or asks for memory. The kernel keeps a module while
 * any program that calls its kfuncs exists.
 */
#include <linux/miscdevice.h>

#include "heap.h"

static long kops_set_note(struct kops_unit *unit, const struct kops_buffer *request)
{
	void *note;

	if (request->size > KOPS_MAX_NOTE_BYTES)
		return -E2BIG;
	note = vmemdup_user(u64_to_user_ptr(request->bytes), request->size);
	if (IS_ERR(note))
		return PTR_ERR(note);
	kvfree(unit->note);
	unit->note = note;
	unit->note_size = request->size;
	return 0;
}

static long kops_get_note(const struct kops_unit *unit, const struct kops_buffer *request)
{
	size_t size = min_t(u64, request->size, unit->note_size);

	if (size && copy_to_user(u64_to_user_ptr(request->bytes), unit->note, size))
		return -EFAULT;
	return unit->note_size;
}

static long kops_count_users(const struct kops_stub *request)
{
	struct bpf_prog *prog = bpf_prog_get_type(request->fd, request->type);
	long users;

	if (IS_ERR(prog))
		return PTR_ERR(prog);
	/* One reference is the descriptor's, and one is this function's. */
	users = atomic64_read(&prog->aux->refcnt) - 2;
	bpf_prog_put(prog);
	return clamp(users, 0L, (long)INT_MAX);
}

static long kops_get_state(const struct kops_unit *unit, const struct kops_buffer *request)
{
	struct kops_state state;

	if (!unit->maps || request->place >= unit->table->program_count ||
	    request->size != sizeof(state))
		return -EINVAL;
	state = kops_program_state(&unit->controls[request->place]);
	if (unit->heap)
		kops_heap_state(unit->heap, &state);
	return copy_to_user(u64_to_user_ptr(request->bytes), &state, sizeof(state)) ? -EFAULT : 0;
}

static long kops_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	union {
		char module[KOPS_NAME_BYTES];
		struct kops_bind bind;
		struct kops_admit admit;
		struct kops_buffer buffer;
		struct kops_stub stub;
	} request = {};
	struct kops_unit *unit;

	if (!capable(CAP_SYS_MODULE))
		return -EPERM;
	if (_IOC_TYPE(command) != KOPS_IOCTL || _IOC_SIZE(command) > sizeof(request))
		return -ENOTTY;
	if (copy_from_user(&request, (void __user *)argument, _IOC_SIZE(command)))
		return -EFAULT;
	if (command == KOPS_COUNT_USERS)
		return kops_count_users(&request.stub);

	guard(mutex)(&kops_lock);
	unit = kops_find(request.module);
	switch (command) {
	case KOPS_BIND:
		return unit ? kops_bind(unit, &request.bind) : -ENOENT;
	case KOPS_ADMIT:
		return unit ? kops_admit(unit, &request.admit) : -ENOENT;
	case KOPS_SET_NOTE:
		return unit ? kops_set_note(unit, &request.buffer) : -ENOENT;
	case KOPS_GET_NOTE:
		return unit ? kops_get_note(unit, &request.buffer) : -ENOENT;
	case KOPS_WRITE_HEAP:
		return unit ? kops_write_heap(unit->heap, &request.buffer) : -ENOENT;
	case KOPS_GET_STATE:
		return unit ? kops_get_state(unit, &request.buffer) : -ENOENT;
	case KOPS_SET_SYMBOL:
		if (!unit || request.buffer.place >= unit->table->import_count ||
		    unit->table->imports[request.buffer.place].kind != KOPS_SYMBOL)
			return -ENOENT;
		unit->table->imports[request.buffer.place].cell = (void *)request.buffer.bytes;
		return 0;
	}
	return -ENOTTY;
}

static const struct file_operations kops_operations = {
	.owner = THIS_MODULE,
	.unlocked_ioctl = kops_ioctl,
};

static struct miscdevice kops_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = KBUILD_MODNAME,
	.fops = &kops_operations,
	.mode = 0600,
};
module_misc_device(kops_device);

MODULE_DESCRIPTION("Binds the native eBPF modules that kopsc writes");
MODULE_LICENSE("Dual MIT/GPL");
MODULE_IMPORT_NS(BPF_INTERNAL);
