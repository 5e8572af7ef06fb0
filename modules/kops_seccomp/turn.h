/* SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0 */
#ifndef KOPS_TURN_H
#define KOPS_TURN_H

#include <linux/types.h>

/*
 * Waits until the running task's system call may go on, given the data of its verdict, and gives the
 * verdict for seccomp. Only calls with the same owner wait for each other.
 */
u32 kops_take_turn(u32 owner, u16 data);

#endif
