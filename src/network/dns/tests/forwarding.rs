//! Questions that go to the host's servers.

use super::*;

#[test]
fn the_next_server_is_asked_by_the_same_protocol_when_one_fails() {
    run(async {
        let failing = |code| mock(move |query, _| vec![mock_reply(query, code, 0, 0)]);
        let (working, silent) = (working_mock().await, mock(|_, _| vec![]).await);
        let (failed, refusing) = (failing(RCODE::ServerFailure).await, failing(RCODE::Refused).await);
        let denying = failing(RCODE::NameError).await;
        // Nothing listens on this address, and the mock keeps its port from being given to a test's client.
        let closed = SocketAddr::new("127.0.0.9".parse().unwrap(), working.port());
        let server = Server::start(&[], Duration::from_secs(4)).await;
        let cases: [(&[SocketAddr], _); 6] = [
            (&[failed, refusing, working], ["NoError 192.0.2.1", "NoError 192.0.2.2"]),
            (&[closed, working], ["NoError 192.0.2.1", "NoError 192.0.2.2"]),
            (&[silent, working], ["NoError 192.0.2.1", "NoError 192.0.2.2"]),
            (&[denying, working], ["NameError"; 2]),
            (&[refusing, closed], ["ServerFailure"; 2]),
            (&[silent], ["ServerFailure"; 2]),
        ];
        let message = query("example.org", TYPE::A, None);
        for (servers, expected) in cases {
            server.upstream.replace(servers.to_vec());
            let (udp, tcp) =
                tokio::join!(server.exchange(Protocol::Udp, &message), server.exchange(Protocol::Tcp, &message));
            assert_eq!([summary(&udp), summary(&tcp)], expected, "{servers:?}");
        }
    });
}

#[test]
fn a_question_is_never_passed_to_ourselves() {
    run(async {
        let (server, working) = (Server::start(&[], NEVER).await, working_mock().await);
        // These would take the places of all three servers that are asked.
        let own = ["127.0.0.1", "::ffff:127.0.0.1", "0.0.0.0"];
        let own = own.map(|host| SocketAddr::new(host.parse().unwrap(), server.address.port()));
        for own in own {
            server.upstream.replace(vec![own, own, own, working]);
            assert_eq!(server.ask("example.org", TYPE::A).await, "NoError 192.0.2.1", "{own}");
        }
    });
}

#[test]
fn only_a_reply_with_our_id_and_question_counts() {
    run(async {
        let upstream = mock(|query, _| {
            // These bytes hold the id, the QR bit, the name's first letter and the type.
            let wrong = [(0, 1), (2, 0x80), (13, 1), (query.len() - 3, 3)].map(|(index, bits)| {
                let mut reply = mock_reply(query, RCODE::NoError, 66, 1);
                reply[index] ^= bits;
                reply
            });
            [&wrong[..], &[vec![0], mock_reply(query, RCODE::NoError, 1, 1)]].concat()
        });
        let server = Server::start(&[upstream.await], NEVER).await;
        assert_eq!(server.ask("example.org", TYPE::A).await, "NoError 192.0.2.1");
        let reply = server.exchange(Protocol::Tcp, &query("example.org", TYPE::A, None)).await;
        assert_eq!(summary(&reply), "ServerFailure");
    });
}

#[test]
fn a_type_that_we_do_not_know_is_passed_on() {
    run(async {
        let server = Server::start(&[working_mock().await], NEVER).await;
        let message = query("example.org", TYPE::Unknown(65280), None);
        assert_eq!(server.exchange(Protocol::Udp, &message).await, mock_reply(&message, RCODE::NoError, 1, 1));
    });
}

#[test]
fn a_burst_waits_for_sockets() {
    run(async {
        let server = Server::start(&[working_mock().await], NEVER).await;
        let socket = server.udp(POD).await;
        for _ in 0..64 {
            socket.send(&query("example.org", TYPE::A, None)).await.unwrap();
        }
        for _ in 0..64 {
            assert_eq!(summary(&receive(&socket).await), "NoError 192.0.2.1");
        }
    });
}

#[test]
fn questions_that_hang_hold_up_neither_services_nor_other_pods() {
    run(async {
        let hung = Rc::new(RefCell::new(0));
        let count = hung.clone();
        let upstream = mock(move |query, _| {
            let hangs = query[13..].starts_with(b"hang");
            *count.borrow_mut() += usize::from(hangs);
            if hangs { vec![] } else { vec![mock_reply(query, RCODE::NoError, 1, 1)] }
        });
        let server = Server::start(&[upstream.await], NEVER).await;
        let (loud, hanging) = (server.udp(OTHER_POD).await, query("hang.example", TYPE::A, None));
        for _ in 0..128 {
            loud.send(&hanging).await.unwrap();
            loud.send(&query(WEB, TYPE::A, None)).await.unwrap();
            assert_eq!(summary(&receive(&loud).await), "NoError 127.0.128.1");
        }
        loud.send(&hanging).await.unwrap();
        assert_eq!(summary(&receive(&loud).await), "ServerFailure");
        assert_eq!(server.ask("example.org", TYPE::A).await, "NoError 192.0.2.1");
        assert_eq!(*hung.borrow(), 8);

        let mut stream = server.tcp(POD).await;
        stream.write_all(&[with_length(&hanging), with_length(&query(WEB, TYPE::A, None))].concat()).await.unwrap();
        assert_eq!(summary(&read(&mut stream).await.unwrap()), "NoError 127.0.128.1");

        // Each task holds the resolver, which holds the receiver.
        server.task.abort();
        server.services.closed().await;
        assert_eq!(read(&mut stream).await, None);
    });
}
