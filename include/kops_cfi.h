/* For control-flow policies, whose section is "ekcfi". */
#ifndef KOPS_CFI_H
#define KOPS_CFI_H

struct ekcfi_call {
	unsigned long long source, target;
};

enum ekcfi_verdict { EKCFI_ALLOW, EKCFI_LOG, EKCFI_PANIC };

#endif
