//! Schedules, deliveries and retention, across their time limits.

use super::*;
use crate::config::Config;
use crate::mail::Mailer;
use crate::model::{Digest, Measurement};
use crate::state::measurements::{self, CachedMeasurement};
use crate::state::outbox::{Bytes, Mail, OutboxMessage};
use crate::state::queue::{self, Presence};
use crate::state::receipts::{self, Receipt};
use crate::state::{nights, service};
use crate::testing::{Fixture, REPO, repo};
use crate::verdict::DeviceTime;

#[tokio::test]
async fn each_kind_of_record_is_deleted_at_its_own_age() {
    let fixture = Fixture::new().await;
    let at = fixture.now();
    let cached = CachedMeasurement {
        measurement: Measurement::default(),
        at,
        owner: None,
        crashes: 0,
    };
    let mut tx = fixture.state::<service::Jobs>().begin();
    tx.put(measurements::shared(REPO, &Digest::of(&1)), &cached);
    tx.put(
        queue::runner("a"),
        &Presence {
            capabilities: Default::default(),
            at,
        },
    );
    tx.count_usage(
        &fixture.database.clock().new_id(),
        DeviceTime {
            spent: 1.0,
            ..DeviceTime::default()
        },
    );
    tx.commit().await.unwrap();
    let reconcile = fixture.state::<service::Reconcile>();
    reconcile
        .put(receipts::recovered_delivery("guid"), &Receipt { at })
        .await
        .unwrap();

    // Each span leads up to the next limit: one day, and then 7, 14 and 30 days.
    let retention = Retention::new(fixture.state());
    for (span, prefix) in [
        ("1 day", "runner/"),
        ("5 days 86399s", "usage/"),
        ("6 days 86399s", "obeyed/"),
        ("15 days 86399s", "measured/"),
    ] {
        fixture.time.advance(span);
        retention.delete_old().await.unwrap();
        assert_eq!(fixture.count(prefix).await, 1, "{prefix}");

        fixture.time.advance("1s");
        retention.delete_old().await.unwrap();
        assert_eq!(fixture.count(prefix).await, 0, "{prefix}");
    }
}

#[tokio::test]
async fn a_slot_opens_one_night_and_the_next_waits_until_that_has_ended() {
    let fixture = Fixture::new().await;
    let config = "[nightly]\ncron = '0 2 * * *'\n[[stage]]\nname = 'perf'\nrun = 'x'";
    let nightly = Config::parse(config).unwrap().nightly;
    let reconcile = fixture.state::<service::Reconcile>();
    reconcile
        .update_schedule(REPO, nightly.as_ref())
        .await
        .unwrap();

    let state = fixture.state::<service::Nightly>();
    let night_after = async |span| {
        fixture.time.advance(span);
        state.open_due_nights().await.unwrap();
        state.get(&nights::night(REPO)).await.unwrap()
    };
    let end = async |night| {
        let mut tx = state.begin();
        tx.remove(&night);
        tx.commit().await.unwrap();
    };

    assert!(night_after("13 hours 59 minutes").await.is_none());
    let first = night_after("2 minutes").await.unwrap();
    assert_eq!(night_after("1 day").await.unwrap().value.id, first.value.id);

    end(first).await;
    end(night_after("1 minute").await.unwrap()).await;
    assert!(night_after("1 minute").await.is_none());
}

/// Takes these steps from noon under a schedule for 02:00, and returns whether each opens a night.
/// A step is a jump of the machine's clock in hours, and a span that then passes.
async fn nights_after(steps: &[(i64, &str)]) -> Vec<bool> {
    let fixture = Fixture::new().await;
    fixture.database.clock().synchronize(fixture.now());
    let config = "[nightly]\ncron = '0 2 * * *'\n[[stage]]\nname = 'perf'\nrun = 'x'";
    let nightly = Config::parse(config).unwrap().nightly;
    let state = fixture.state::<service::Nightly>();
    let reconcile = fixture.state::<service::Reconcile>();
    reconcile
        .update_schedule(REPO, nightly.as_ref())
        .await
        .unwrap();

    let mut opened = Vec::new();
    for (hours, span) in steps {
        fixture.time.jump(*hours);
        fixture.time.advance(span);
        state.open_due_nights().await.unwrap();
        opened.push(fixture.count("night/").await == 1);

        let mut tx = state.begin();
        tx.delete(nights::night(REPO));
        tx.commit().await.unwrap();
    }
    opened
}

#[tokio::test]
async fn a_clock_that_was_wrong_neither_stops_the_nights_nor_repeats_one() {
    let year_ahead = [(8760, "1s"), (0, "1s"), (-8760, "1s"), (0, "15h")];
    assert_eq!(nights_after(&year_ahead).await, [true, false, false, true]);

    let hours_ahead = [(15, "1s"), (-15, "1s"), (0, "15h"), (0, "24h")];
    assert_eq!(nights_after(&hours_ahead).await, [true, false, false, true]);

    let year_behind = [(-8760, "1s"), (0, "15h"), (8760, "1s"), (0, "24h")];
    assert_eq!(nights_after(&year_behind).await, [false, true, false, true]);
}

#[tokio::test]
async fn a_mail_is_tried_for_three_days() {
    // This mail server hangs up on everybody.
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("smtp://{}?tls=none", listener.local_addr().unwrap());
    tokio::spawn(async move { while listener.accept().await.is_ok() {} });
    let fixture = Fixture::with_env(&[
        ("SMTP_URL", &url),
        ("BENCHWARDEN_MAIL_FROM", "bot@example.com"),
        ("BENCHWARDEN_MAIL_TO", "team@example.com"),
    ])
    .await;

    let mail = Mail {
        subject: "The night".to_owned(),
        text: String::new(),
        html: String::new(),
        workbook_name: "night.xlsx".to_owned(),
        workbook: Bytes(Vec::new()),
        reached: Vec::new(),
    };
    let mut tx = fixture.state::<service::Nightly>().begin();
    let id = tx.post(REPO, &OutboxMessage::Mail(mail));
    tx.commit().await.unwrap();

    let settings = fixture.settings.clone();
    let installations = Arc::new(Installations::new(fixture.state(), settings.clone()));
    let mailer = Mailer::new(&settings).unwrap();
    let outbox = Outbox::new(fixture.state(), installations, settings, mailer);

    fixture.time.advance("71 hours");
    let error = outbox.delivery(&id).run(&repo()).await.unwrap_err();
    assert!(error.to_string().starts_with("the mail could not be sent"));
    assert_eq!(fixture.count("parcel/").await, 1);

    fixture.time.advance("1 hour");
    outbox.delivery(&id).run(&repo()).await.unwrap();
    assert_eq!(fixture.count("parcel/").await, 0);
}
