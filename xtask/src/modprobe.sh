#!/bin/sh
# The guest's kernel runs this as `modprobe -q -- ALIAS` when it misses a module.
export PATH=/bin
case $3 in
*sch?ingress | *sch?clsact) name=sch_ingress ;;
*cls?bpf) name=cls_bpf ;;
*act?bpf) name=act_bpf ;;
rtnl-link-dummy) name=dummy ;;
tun) name=tun ;;
*) exit 1 ;;
esac
file=/modules/on-demand/$name.ko
[ -e $file ] || xzcat $file.xz >$file
exec insmod $file
