//! A new process taking over from the only hub.

use std::os::unix::net::UnixDatagram;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

/// With a fixed address for the status page, which both processes need.
fn create_hub() -> Folder {
    let hub = Folder::create_hub(&format!("main={}", start_echo_broker()), "");
    let admin = find_free_address("127.0.0.1").to_string();
    hub.write(
        "config.toml",
        "drain = '5m'\n".to_owned() + &hub.read_text("config.toml").replace("127.0.0.1:0", &admin),
    );
    hub
}

#[test]
fn no_client_fails_while_a_new_process_takes_over() {
    let mut old = create_hub().start();
    let (site, is_done) = (old.start_site("plant", ""), AtomicBool::new(false));
    let mut lasting = site.connect();
    lasting.echoes(noise(1, 100_000));
    old.folder.run("run", b"").failed(1, &["--take-over"]);
    let new = thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                site.connect().echoes("a new client");
            }
        });
        let new = Zipwire::spawn(&old.folder, old.folder.command("run --take-over"));
        new.logged(&["reason=orderly"]);
        is_done.store(true, Relaxed);
        new
    });
    assert_contains(&new.get("/readyz"), &["200 OK"]);
    lasting.echoes(noise(2, 100_000));
    drop(lasting);
    assert_eq!(old.exit_code(), Some(0));
    new.folder.run(&format!("service add extra={}", start_echo_broker()), b"").succeeded();
    connect(site.address("extra")).echoes("commands reach the new process");
    assert!(new.folder.get_site("plant")["wire_bytes"].as_u64() > Some(400_000));
}

#[test]
fn a_process_that_is_draining_is_taken_over_unasked() {
    let old = create_hub().start();
    let site = old.start_site("plant", "");
    let mut lasting = site.connect();
    lasting.echoes("before");
    old.signal(Signal::TERM);
    old.logged(&["draining"]);
    let _new = old.folder.start();
    site.connect().echoes("through the new process");
    lasting.echoes("through the old one");
}

#[test]
fn a_process_that_is_draining_still_cuts_off_a_revoked_site() {
    let old = create_hub().start();
    let site = old.start_site("plant", "");
    let mut lasting = site.connect();
    lasting.echoes("before");
    let new = Zipwire::spawn(&old.folder, old.folder.command("run --take-over"));
    new.folder.run("revoke plant", b"").succeeded();
    assert_eq!(lasting.until_reset(), b"");
}

#[test]
fn a_service_that_is_added_during_a_takeover_reaches_the_new_process() {
    let old = create_hub().start();
    let site = old.start_site("plant", "");
    // The new process reads the file, and then waits for the old one's answer.
    old.signal(Signal::STOP);
    thread::scope(|scope| {
        let new = scope.spawn(|| Zipwire::spawn(&old.folder, old.folder.command("run --take-over")));
        thread::sleep(std::time::Duration::from_secs(1));
        old.folder.write(
            "config.toml",
            old.folder.read_text("config.toml") + &offering("late", "sites", "", start_echo_broker()),
        );
        old.signal(Signal::CONT);
        let _new = new.join().unwrap();
        connect(site.address("late")).echoes("hello");
    });
}

#[test]
fn sigusr2_starts_a_successor_and_tells_systemd_and_a_failed_one_changes_nothing() {
    let directory = create_hub();
    let (systemd, mut command) =
        (UnixDatagram::bind(directory.path("notify")).unwrap(), directory.command("run"));
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    command.env("NOTIFY_SOCKET", directory.path("notify"));
    let mut old = Zipwire::spawn(&directory, command);
    let (site, config) = (old.start_site("plant", ""), directory.read("config.toml"));
    directory.write("config.toml", "not TOML");
    old.signal(Signal::USR2);
    old.logged(&["the new process has exited"]);
    site.connect().echoes("still served");

    directory.write("config.toml", config);
    old.signal(Signal::USR2);
    old.logged_times(2, &["starting a new process"]);
    old.signal(Signal::USR2);
    let successor_id = field(&old.logged(&["a new process has taken over"]), "process_id");
    let exit_code = old.exit_code();
    let is_served = std::panic::catch_unwind(|| site.connect().echoes("through the successor")).is_ok();
    kill_process(Pid::from_raw(successor_id as i32).unwrap(), Signal::KILL).unwrap();
    assert_eq!((exit_code, is_served), (Some(0), true));
    assert_eq!(old.lines(&["starting a new process"]).len(), 2);
    for expected in ["READY=1\n", &format!("MAINPID={successor_id}\n"), "READY=1\n"] {
        let mut state = [0; 64];
        let len = systemd.recv(&mut state).unwrap();
        assert_eq!(&state[..len], expected.as_bytes());
    }
}
