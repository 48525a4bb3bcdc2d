//! These tests cover the settings for mail, and its way through a real SMTP server, aiosmtpd.

use std::process::Command;

use crate::world::{Mail, PERF, free_port};
use crate::{empty, run};

#[test]
fn a_mail_setting_that_cannot_work_stops_the_server_and_no_password_is_shown() {
    let mut world = empty();
    world.mail_to("smtp://127.0.0.1".into());
    let good = world.env.clone();

    for (name, value, words) in [
        (
            "SMTP_URL",
            "smtp://me:hunter22@mail.example.com?tls=none",
            "takes no option but",
        ),
        (
            "SMTP_URL",
            "smtp://me:hunter22@mail.example.com?tsl=required",
            "takes no option but",
        ),
        (
            "SMTP_URL",
            "smtps://me:hunter22/x@mail.example.com",
            "percent-encoded",
        ),
        ("SMTP_URL", "mail.example.com", "must be smtps://"),
        ("BENCHWARDEN_MAIL_FROM", "", "BENCHWARDEN_MAIL_FROM is not"),
        ("BENCHWARDEN_MAIL_TO", "", "nobody to mail"),
        (
            "BENCHWARDEN_MAIL_CC",
            "a@example.com b@example.com",
            "is not a mail address",
        ),
    ] {
        world.env = good.clone();
        world.env.insert(name, value.into());
        let (status, _, errors) = run(&world, "", &["serve"]);
        assert!(
            status == 2 && errors.contains(words) && !errors.contains("hunter22"),
            "{errors}"
        );
    }
}

#[test]
fn a_server_that_offers_no_starttls_is_told_nothing_where_it_is_required() {
    let mut world = empty();
    world.start_post();
    assert!(run(&world, "", &["doctor"]).1.contains("✅ mail"));
    *world.env.get_mut("SMTP_URL").unwrap() += "?tls=required";
    assert!(
        run(&world, "", &["doctor"])
            .1
            .contains("❌ mail: internal client error: STARTTLS is not supported")
    );
}

#[test]
#[ignore = "needs aiosmtpd and openssl"]
fn mail_goes_over_both_kinds_of_tls_and_only_to_a_server_with_a_trusted_certificate() {
    for (scheme, option, flags) in [
        ("smtps", "", ["--smtpscert", "--smtpskey"]),
        ("smtp", "?tls=required", ["--tlscert", "--tlskey"]),
    ] {
        let mut world = empty();
        let port = free_port();
        world.make_certificate();

        let mut smtp = Command::new("aiosmtpd");
        smtp.args([
            "-n",
            "-l",
            &format!("127.0.0.1:{port}"),
            flags[0],
            "cert.pem",
            flags[1],
            "key.pem",
        ]);
        smtp.args(["-c", "aiosmtpd.handlers.Mailbox", "mail"])
            .current_dir(world.path(""));
        let _smtp = world.spawn(smtp);
        world.wait("it listens", || {
            std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()
        });

        world.mail_to(format!("{scheme}://127.0.0.1:{port}{option}"));
        world.seed(PERF, &[]);
        world.serve(&[]);
        world.start_night();
        world.wait("the certificate is refused", || {
            world.read("log").contains("invalid peer certificate")
        });

        let arrived =
            |world: &crate::World| world.path("mail/new").read_dir().unwrap().flatten().next();
        assert!(arrived(&world).is_none());

        world.server = None;
        world
            .env
            .insert("SSL_CERT_FILE", world.path("ca.pem").display().to_string());
        assert!(run(&world, "", &["doctor"]).1.contains("✅ mail"));
        world.serve(&[]);

        let mail = Mail::parse(
            Vec::new(),
            &std::fs::read(world.wait_for("it arrives", || arrived(&world)).path()).unwrap(),
        );
        assert!(
            mail.subject.ends_with("first results, 2 rows")
                && mail.line("Summary", "resnet")[4] == 1000.0
        );
    }
}
