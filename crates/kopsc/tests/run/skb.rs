//! Programs on socket buffers.

use serde_json::json;

use crate::Folder;

const FRAME: &str = "02000000000202000000000108004500001400004000401100000a0000010a000002";

fn folder(source: &str) -> Folder {
    let folder = Folder::new(source);
    folder.write("frame", &hex::decode(FRAME).unwrap());
    folder
}

#[test]
fn what_a_tc_program_sets_and_sends_is_reported() {
    let folder = folder(
        r#"SEC("tc") int f(struct __sk_buff *skb) {
            skb->mark = 7;
            bpf_skb_vlan_push(skb, 0, 100);
            bpf_clone_redirect(skb, 1, BPF_F_INGRESS);
            bpf_skb_change_tail(skb, 36, 0);
            bpf_redirect(4, 0);
            return bpf_redirect_peer(5, 0);
        }
        SEC("tc") int stays(struct __sk_buff *skb) { bpf_redirect(4, 0); return 0; }"#,
    );
    let run = &folder.agreed("--program f --packet frame")["runs"][0];
    assert_eq!(run["packet"], format!("{FRAME}0000"));
    assert_eq!(run["skb"], json!({"mark": 7, "vlan_tci": 100}));
    let sent = json!([
        {"ifindex": 1, "way": "ingress", "copy": FRAME}, {"ifindex": 5, "way": "peer", "copy": null}
    ]);
    assert_eq!(run["redirects"], sent);
    let expected = format!(
        "packet 1: TC_ACT_REDIRECT, 34 bytes, now 36\n  set: mark 7, vlan_tci 100\n  \
         copy to device 1 (ingress): {FRAME}\n  redirected to device 5 (peer)\n1 packet: 1 TC_ACT_REDIRECT"
    );
    assert_eq!(folder.run("--program f --packet frame").stdout.split(';').next(), Some(&*expected));
    assert!(folder.agreed("--program stays --packet frame")["runs"][0]["redirects"].is_null());
}

#[test]
fn a_filter_sees_no_ethernet_header_and_each_packet_starts_afresh() {
    let folder = folder(
        r#"SEC("socket") int f(struct __sk_buff *skb) {
            unsigned char first = 0;
            bpf_skb_load_bytes(skb, 0, &first, 1);
            return skb->cb[2]++ << 16 | first << 8 | skb->len;
        }"#,
    );
    let report = folder.agreed("--packet frame --packet frame --repeat 2");
    for run in report["runs"].as_array().unwrap() {
        assert_eq!((&run["return"], &run["packet"]), (&json!(0x4514), &json!(FRAME)));
    }
}

/// Linux has no test run for these.
#[test]
fn a_stream_is_changed_and_sent_to_a_socket() {
    let folder = Folder::new(
        r#"struct { __uint(type, BPF_MAP_TYPE_SOCKHASH); __uint(max_entries, 2); __type(key, __u64); __type(value, int); } peers SEC(".maps");
        struct { __uint(type, BPF_MAP_TYPE_SOCKMAP); __uint(max_entries, 2); __type(key, int); __type(value, int); } own SEC(".maps");
        long results[7];
        SEC("sk_skb/stream_verdict") int f(struct __sk_buff *skb) {
            __u64 cookie = bpf_get_socket_cookie(skb);
            results[0] = bpf_skb_adjust_room(skb, -5, 0, 0);
            results[1] = bpf_skb_adjust_room(skb, -3, 0, 0);
            results[2] = bpf_skb_adjust_room(skb, 1, 1, 0);
            results[3] = bpf_skb_adjust_room(skb, 2, 0, 0) + bpf_skb_store_bytes(skb, 0, "+O", 2, 0);
            skb->priority = (char *)(long)skb->data_end - (char *)(long)skb->data;
            struct bpf_sock *sk = skb->sk;
            results[4] = (sk ? sk->state : 0) * 100 + skb->family * 10 + *(volatile int *)&skb->priority;
            results[5] = bpf_sk_redirect_map(skb, &own, 0, 0);
            results[6] = bpf_sk_redirect_map(skb, &own, 1, BPF_F_INGRESS);
            return bpf_sk_redirect_hash(skb, &peers, &cookie, 0);
        }"#,
    );
    folder.write("request", b"GETK");
    let sockets = json!({
        "peers": [{"key": 1, "value": "client"}], "own": [{"key": 1, "value": "server"}]
    });
    folder.write("maps", json!({"version": 1, "maps": sockets}).to_string().as_bytes());
    let report = folder.agreed("--packet request --maps maps --print-maps");
    assert_eq!(report["runs"][0]["packet"], hex::encode("+OK"));
    assert_eq!(
        report["runs"][0]["redirects"],
        json!([{"socket": "client", "way": "egress", "copy": null}])
    );
    assert_eq!(report["maps"][".bss"][0]["value"]["results"], json!([-12, 0, -22, 0, 123, 0, 1]));
    assert_eq!(report["maps"]["peers"], sockets["peers"]);
    let alone = &folder.agreed("--packet request")["runs"][0];
    assert!(alone["return"] == 0 && alone["redirects"].is_null(), "{alone}");
    folder.fails("--pcap request", "give them to `--packet`");
}

#[test]
fn a_buffer_that_keeps_moving_keeps_its_bytes() {
    let folder = folder(
        r#"static long grow_back(__u32 round, void **skb) {
            return bpf_skb_change_tail(*skb, 4034, 0) || bpf_skb_store_bytes(*skb, 4000, &round, 4, 0)
                || bpf_skb_adjust_room(*skb, -4000, 0, 0);
        }
        static long swell(__u32 round, void **skb) { return bpf_skb_adjust_room(*skb, 4000, 0, 0) != 0; }
        SEC("sk_skb/stream_parser") int back(void *skb) { return bpf_loop(200, grow_back, &skb, 0); }
        SEC("sk_skb/stream_parser") int most(void *skb) { return bpf_loop(200, swell, &skb, 0); }"#,
    );
    let run =
        |program| folder.agreed(&format!("--packet frame --program {program}"))["runs"][0].take();
    let back = run("back");
    assert_eq!(
        (&back["return"], &back["packet"]),
        (&json!(200), &json!(format!("c7{}", "00".repeat(33))))
    );
    let most = run("most");
    assert_eq!(most["return"], 17);
    assert_eq!(most["packet"], "00".repeat(64000) + FRAME);
}

#[test]
fn a_socket_that_a_lookup_finds_has_its_fields() {
    let folder = folder(
        r#"SEC("tc") int f(struct __sk_buff *skb) {
            struct bpf_sock_tuple tuple = { .ipv4.dport = 80 << 8 };
            struct bpf_sock *sk = bpf_sk_lookup_tcp(skb, &tuple, sizeof(tuple.ipv4), -1, 0);
            if (!sk) return -1;
            int seen = sk->src_port << 16 | sk->state << 8 | sk->protocol;
            bpf_sk_release(sk);
            return seen;
        }"#,
    );
    assert_eq!(folder.agreed("--packet frame --socket tcp:80")["runs"][0]["return"], 0x50_0a06);
}
