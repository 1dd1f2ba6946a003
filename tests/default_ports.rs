//! `demo` and `run --broker`. Their ports are in the ephemeral range, where another test's
//! connections could take them, so this is a program of its own and runs before those.

#[allow(dead_code, unused_imports)]
#[path = "proxy/support/mod.rs"]
mod support;

use std::io::{BufRead, BufReader};

use support::*;

#[test]
fn the_default_ports_need_no_set_up() {
    let folder = Folder::new();
    std::fs::remove_dir_all(folder.path("certs")).unwrap();
    let talk = |zipwire: &Zipwire| {
        Deflating::new(connect("127.0.0.1:55003".parse().unwrap())).echoes("hello");
        let socket = connect("127.0.0.1:55443".parse().unwrap());
        Deflating::new(tls_client(&zipwire.folder, socket, &rustls::version::TLS13, None)).echoes("hello");
    };
    let mut demo = Zipwire::spawn(&folder, folder.command("demo"));
    let lines = BufReader::new(demo.child.stdout.take().unwrap()).lines().map(Result::unwrap);
    let report: Vec<_> = lines.take_while(|line| !line.contains("Ctrl-C")).collect();
    assert_contains(&report.join("\n"), &["nc -N localhost 55003", "s_client", "55443"]);
    // The table's figure is the one that the proxy logged.
    let row = report.iter().find(|line| line.contains("55003") && line.contains("one at a time")).unwrap();
    demo.logged(&[
        "port=\"compressed\"",
        &format!("to_client={}", row.split_whitespace().nth_back(1).unwrap()),
    ]);
    let tunnel_row = report.iter().rfind(|line| line.contains("shared   all at once")).unwrap();
    let figures: Vec<u64> = tunnel_row.split_whitespace().filter_map(|word| word.parse().ok()).collect();
    assert!(matches!(figures[..], [plain, carried] if carried > 0 && carried * 2 < plain), "{tunnel_row}");
    talk(&demo);
    folder.run("demo", b"").failed(1, &["55003", "in use", "ip_local_reserved_ports"]);
    drop(demo);

    // The lengths of TCP_INFO in Linux 4.18 and 3.10.
    for (length, has_counts) in [(200, true), (104, false)] {
        let mut demo = Zipwire::spawn(&folder, folder.build_old_kernel_command("demo", length));
        let mut lines = BufReader::new(demo.child.stdout.take().unwrap()).lines().map(Result::unwrap);
        let row = lines.find(|line| line.starts_with("  shared   all at once")).unwrap();
        match row.split_whitespace().find_map(|word| word.parse::<u64>().ok()) {
            Some(plain) => assert!(has_counts && plain.abs_diff(figures[0]) < figures[0] / 4, "{row}"),
            None => assert!(!has_counts && row.contains("unavailable") && !row.contains('%'), "{row}"),
        }
    }

    talk(&Zipwire::spawn(&folder, folder.command(&format!("run --broker {}", Broker::new().echo()))));
}
