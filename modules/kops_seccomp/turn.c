// SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0
/*
 * Keeps racing system calls apart.
 *
 * Seccomp has no hook at the end of a call, and Linux exports no task_work_add(). But it releases a
 * file only when the task that has dropped it returns to user space, or exits. So a turn is a file
 * that is dropped at once.
 */
#include <linux/anon_inodes.h>
#include <linux/file.h>
#include <linux/fs.h>
#include <linux/module.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <linux/slab.h>

#include "turn.h"

#define KOPS_GROUPS 64
enum kops_side { KOPS_LEFT = 1, KOPS_RIGHT, KOPS_ALONE };

struct kops_turn {
	struct list_head link;
	const struct task_struct *task;
	u32 owner;
	u8 group, side;
};

/* Those that run and those that wait, oldest first. */
static LIST_HEAD(kops_turns);
static DEFINE_SPINLOCK(kops_turns_lock);
static DECLARE_WAIT_QUEUE_HEAD(kops_turn_ended);

/* An older turn counts even while it waits, so no side starves. */
static bool kops_is_due(const struct kops_turn *turn)
{
	const struct kops_turn *older;

	guard(spinlock)(&kops_turns_lock);
	list_for_each_entry(older, &kops_turns, link) {
		if (older == turn)
			break;
		if (older->owner == turn->owner && older->group == turn->group &&
		    older->task != turn->task && (older->side != turn->side || turn->side == KOPS_ALONE))
			return false;
	}
	return true;
}

static int kops_end_turn(struct inode *inode, struct file *file)
{
	struct kops_turn *turn = file->private_data;

	scoped_guard(spinlock, &kops_turns_lock)
		list_del(&turn->link);
	kfree(turn);
	wake_up_all(&kops_turn_ended);
	return 0;
}

static const struct file_operations kops_turn_operations = {
	.owner = THIS_MODULE,
	.release = kops_end_turn,
};

u32 kops_take_turn(u32 owner, u16 data)
{
	u8 group = data & 0xff, side = data >> 8;
	struct kops_turn *turn;
	struct file *file;
	int error;

	if (group >= KOPS_GROUPS || side < KOPS_LEFT || side > KOPS_ALONE)
		return SECCOMP_RET_KILL_PROCESS;
	turn = kmalloc(sizeof(*turn), GFP_KERNEL_ACCOUNT);
	if (!turn)
		return SECCOMP_RET_ERRNO | ENOMEM;
	*turn = (struct kops_turn){ .task = current, .owner = owner, .group = group, .side = side };
	file = anon_inode_getfile("kops_turn", &kops_turn_operations, turn, O_RDONLY);
	if (IS_ERR(file)) {
		kfree(turn);
		return SECCOMP_RET_ERRNO | ENOMEM;
	}
	scoped_guard(spinlock, &kops_turns_lock)
		list_add_tail(&turn->link, &kops_turns);
	error = wait_event_state(kops_turn_ended, kops_is_due(turn), (TASK_KILLABLE | TASK_FREEZABLE));
	fput(file);
	return error ? SECCOMP_RET_ERRNO | EINTR : SECCOMP_RET_ALLOW;
}
