//! A tunnel whose ends have the same file from `zipwire train`.

use crate::support::*;

/// The link's bytes for a thousand orders in each direction.
fn cost(tunnel: &Tunnelled) -> usize {
    let ((mut client, mut server), data) = (tunnel.connect(), orders(2, 1000));
    let before = tunnel.relay.bytes();
    client.send(&data);
    server.expect(&data);
    server.send(&data);
    client.expect(&data);
    tunnel.relay.bytes() - before
}

#[test]
fn training_saves_bytes_and_anything_else_still_crosses() {
    let folder = Folder::new();
    folder.write("sample", orders(1, 1000));
    folder.run("train sample -o orders.dict", b"").failed(0, &["1000 of them whole"]);
    for history in ["names", "message"] {
        let keys = format!("compression = 'predict'\nhistory = '{history}'");
        let with_dictionary = format!("{keys}\ndictionary = '{}'", folder.path("orders.dict").display());
        let [untrained, trained] =
            [keys, with_dictionary].map(|keys| Tunnelled::new(&keys, "protocol = 'lines'"));
        for end in [&trained.site, &trained.hub] {
            end.logged(&["tunnel up", &format!("predict, history {history}, trained")]);
        }
        let (with, without) = (cost(&trained), cost(&untrained));
        assert!(with < without / 2, "{history}: {with} bytes against {without}");

        let (mut client, mut server) = trained.connect();
        let unlike = [&noise(1, 20_000)[..], b"\n<unlike any=\"sample\"/>\n"].concat();
        client.send(&unlike);
        server.expect(&unlike);
    }
}
