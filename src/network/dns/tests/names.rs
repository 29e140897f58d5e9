//! The answers for our own names.

use super::*;

#[test]
fn each_name_has_the_records_of_the_specification() {
    use TYPE::{A, AAAA, CNAME, PTR, SOA, SRV};
    const PASSED_ON: &str = "NoError 192.0.2.1";
    let cases = [
        ("web.shop~", A, "NoError 127.0.128.1"),
        ("web.shop~", AAAA, "NoError SOA"),
        ("w.web.shop~", A, "NoError 127.0.1.2"),
        ("_http._tcp.web.shop~", SRV, "NoError web.shop~:80"),
        ("_http._udp.web.shop~", SRV, "NameError SOA"),
        ("_tcp.web.shop~", SRV, "NoError SOA"),
        ("db.shop~", A, "NoError 127.0.1.3 127.0.1.4"),
        ("db.shop~", AAAA, "NoError SOA"),
        ("db.shop~", A, "NoError 127.0.1.4 127.0.1.3"),
        ("db.shop~", SRV, "NoError 127-0-1-4.db.shop~:5432 db-0.db.shop~:6432"),
        ("_sql._tcp.db.shop~", SRV, "NoError 127-0-1-4.db.shop~:5432 db-0.db.shop~:6432"),
        ("db-0.db.shop~", A, "NoError 127.0.1.3"),
        ("127-0-1-4.db.shop~", A, "NoError 127.0.1.4"),
        ("none.shop~", A, "NameError SOA"),
        ("127-0-9-9.any.pod.cluster.local", A, "NoError 127.0.9.9"),
        ("127-0-9-9.any.pod.cluster.local", AAAA, "NoError SOA"),
        ("10-0-0-1.any.pod.cluster.local", A, "NameError SOA"),
        ("any.pod.cluster.local", A, "NoError SOA"),
        ("shop~", A, "NoError SOA"),
        ("svc.cluster.local", A, "NoError SOA"),
        ("cluster.local", SOA, "NoError SOA"),
        ("other.cluster.local", A, "NameError SOA"),
        ("mycluster.local", A, PASSED_ON),
        ("1.128.0.127.in-addr.arpa", PTR, "NoError web.shop~"),
        ("3.1.0.127.in-addr.arpa", PTR, "NoError db-0.db.shop~"),
        ("1.1.0.127.in-addr.arpa", PTR, "NoError 127-0-1-1.shop.pod.cluster.local"),
        ("5.1.0.127.in-addr.arpa", PTR, "NoError my_app-0.default~"),
        ("4.128.0.127.in-addr.arpa", PTR, "NameError SOA"),
        ("x.9.0.127.in-addr.arpa", PTR, "NameError SOA"),
        ("1.0.127.in-addr.arpa", PTR, "NoError SOA"),
        ("1.0.1.127.in-addr.arpa", PTR, PASSED_ON),
        ("near.shop~", A, "NoError CNAME web.shop~ 127.0.128.1"),
        ("near.shop~", AAAA, "NoError CNAME web.shop~ SOA"),
        ("lost.shop~", A, "NameError CNAME gone.shop~ SOA"),
        ("loop.shop~", A, "ServerFailure"),
        ("far.shop~", A, "NoError CNAME example.org 192.0.2.1"),
        ("far.shop~", CNAME, "NoError CNAME example.org"),
        ("my_app.default~", A, "NoError 127.0.128.2"),
        ("my_app", A, "NoError 127.0.128.2"),
        ("my_app", AAAA, "NoError SOA"),
        ("my_app-0", A, "NoError 127.0.1.5"),
        ("my_app-0.default~", A, "NoError 127.0.1.5"),
        ("example.com.default~", A, "NoError 127.0.128.3"),
        ("example.com", A, PASSED_ON),
        ("web", A, PASSED_ON),
    ];
    run(async {
        let server = Server::start(&[working_mock().await], NEVER).await;
        for (name, kind, expected) in cases {
            assert_eq!(server.ask(&name.replace('~', ".svc.cluster.local"), kind).await, expected, "{name} {kind:?}");
        }
    });
}

#[test]
fn an_answer_echoes_the_case_and_follows_the_list() {
    run(async {
        let server = Server::start(&[], NEVER).await;
        let name = "wEb.SHOP.svc.Cluster.locaL";
        let reply = server.exchange(Protocol::Udp, &query(name, TYPE::A, None)).await;
        let reply = Packet::parse(&reply).unwrap();
        assert_eq!(reply.questions[0].qname.to_string(), name);
        assert_eq!((reply.answers[0].name.to_string().as_str(), reply.answers[0].ttl), (name, 5));
        assert!(reply.has_flags(PacketFlag::AUTHORITATIVE_ANSWER | PacketFlag::RECURSION_AVAILABLE));
        server.services.send_replace(Arc::new([service("web", ServiceKind::ClusterIp, Some(9))]));
        assert_eq!(server.ask(WEB, TYPE::A).await, "NoError 127.0.128.9");
    });
}

#[test]
fn a_reply_is_cut_to_the_size_that_the_client_takes() {
    use Protocol::{Tcp, Udp};
    run(async {
        let server =
            Server::start(&[mock(|query, _| vec![mock_reply(query, RCODE::NoError, 1, 100)]).await], NEVER).await;
        for name in ["big.shop.svc.cluster.local", "example.org", "far.shop.svc.cluster.local"] {
            for (protocol, size, longest, cut) in [
                (Udp, None, 512, true),
                (Udp, Some(0), 512, true),
                (Udp, Some(1232), 1232, true),
                (Udp, Some(4096), 4096, false),
                (Tcp, None, 65535, false),
            ] {
                let bytes = server.exchange(protocol, &query(name, TYPE::A, size)).await;
                let reply = Packet::parse(&bytes).unwrap();
                let found =
                    (bytes.len() <= longest, reply.has_flags(PacketFlag::TRUNCATION), reply.answers.len() < 100);
                assert_eq!(found, (true, cut, cut), "{name} {protocol} {size:?}");
                assert!(!name.starts_with("big") || reply.answers.len() > 20);
            }
        }
    });
}
