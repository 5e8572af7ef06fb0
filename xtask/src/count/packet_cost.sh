# Loads each object for the JIT and at both levels, fills its maps, and counts.
set -e
pins=/sys/fs/bpf

# load NAME FOLDER: the folder gets the JIT's maps.
load() {
	bpftool prog loadall "$1.o" "$pins/$1" pinmaps "$2"
	for level in -O1 -O2; do kopsc load "$1$level.ko" --pin "$pins/$1$level" >/dev/null; done
	folders="$2 $pins/$1-O1/maps $pins/$1-O2/maps"
}

# enter MAP KEY VALUE
enter() {
	for folder in $folders; do bpftool map update pinned "$folder/$1" key $2 value $3; done
}

# measure NAME PROGRAM PACKET ACTION TITLE
measure() {
	bpftool prog run pinned "$pins/$1/$2" data_in "$3" | grep -q "^Return value: $4,"
	printf '%s\t' "$5"
	count "$pins/$1/$2" "$3" "$pins/$1-O1/$2" "$pins/$1-O2/$2"
}

drop=1 pass=2 send=3

# Its maps ask to be pinned by name.
load filter $pins
# Port 80, as a destination of TCP.
enter filter_ports '0 80 0 0' '6 0 0 0 0 0 0 0'
measure filter xdpfilt_alw_all ipv4_81 $pass 'xdpfilt_alw_all | IPv4, passed'
measure filter xdpfilt_alw_all ipv4_80 $drop 'xdpfilt_alw_all | IPv4, to a blocked port'
measure filter xdpfilt_alw_all ipv6_80 $drop 'xdpfilt_alw_all | IPv6, to a blocked port'

load balancer $pins/balancer_maps
back_ends='10 0 1 1 10 0 1 2 10 0 1 3 10 0 1 4 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0'
enter services '0 0 0 0 0 0 0 0 0 0 255 255 192 0 2 1 0 80 6 0' "$back_ends"
enter services '32 1 13 184 0 0 0 0 0 0 0 0 0 0 0 1 0 80 6 0' "$back_ends"
measure balancer balance ipv4_80 $send 'load_balancer | IPv4, of a known flow'
measure balancer balance ipv6_80 $send 'load_balancer | IPv6, of a known flow'
measure balancer balance ipv4_80_syn $send 'load_balancer | IPv4, a SYN'
measure balancer balance ipv4_81 $pass 'load_balancer | IPv4, for no service'
