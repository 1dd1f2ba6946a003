//! What one site, or a stranger, can take from a hub.

use std::process::{Command, Stdio};

use crate::support::*;

#[test]
fn silent_sockets_block_neither_clients_nor_new_sites() {
    let (directory, broker) = (Folder::new(), Broker::new().echo());
    directory.write("config.toml", listening("") + &offering("main", "sites", "", broker));
    let mut command = Command::new("sh");
    command
        .args(["-c", "ulimit -n 256 && exec \"$0\" run", BINARY])
        .current_dir(directory.path(""))
        .stderr(Stdio::piped());
    let hub = Zipwire::spawn(&directory, command);
    let start_site =
        || Zipwire::start(&Folder::new(), &(dialling(hub.tunnel_address(), "") + &using("main", "hq", "")));
    let old_site = start_site();
    old_site.logged(&["tunnel up"]);

    let mut silent_sockets = Vec::from_iter((0..300).map(|_| connect(hub.tunnel_address())));
    assert_eq!(silent_sockets[0].until_reset(), b"");
    hub.logged(&["refused", "limit of 32 unauthenticated sockets"]);
    for site in [old_site, start_site()] {
        let mut clients = Vec::from_iter((0..20).map(|_| site.connect()));
        clients.iter_mut().for_each(|client| client.echoes("hello"));
    }
}

#[test]
fn tunnels_past_the_memory_budget_are_refused_with_the_cause_and_closed_ones_make_room() {
    let keys = "history = 'shared'";
    let hub_config = format!(
        "max_held = '16MiB'\n{}{}",
        listening(keys),
        offering("main", "sites", "", Broker::new().echo())
    );
    let hub = Zipwire::start(&Folder::new(), &hub_config);
    let start_site =
        || Zipwire::start(&Folder::new(), &(dialling(hub.tunnel_address(), keys) + &using("main", "hq", "")));
    let [mut first, second] = [(); 2].map(|()| start_site());
    hub.logged_times(2, &["tunnel up"]);

    let third = start_site();
    for end in [&hub, &third] {
        end.logged(&["refused", "no memory for", "raise `max_held`"]);
    }
    assert_refused(third.address("main"));
    second.connect().echoes("unaffected");

    first.signal(rustix::process::Signal::TERM);
    first.exit_code();
    hub.logged(&["tunnel closed"]);
    third.logged(&["tunnel up"]);
    third.connect().echoes("admitted");
}
