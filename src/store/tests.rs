//! The store's contract.

use super::*;

pub async fn value<T: DeserializeOwned>(store: &Store, key: &str) -> T {
    store.get(key).await.unwrap().unwrap().decode().unwrap()
}

pub async fn write(store: &Store, key: &str, value: impl Serialize) {
    let mut batch = Batch::default();
    batch.put(key, &value);
    assert!(store.commit(batch).await.unwrap());
}

pub async fn contract(store: Store) {
    let put = |key: &str, value: u32, version| {
        let mut batch = Batch::default();
        batch
            .check(key, version)
            .put(key, &value)
            .put("other", &value);
        store.commit(batch)
    };
    assert!(put("a", 1, None).await.unwrap());
    let first = store.get("a").await.unwrap().unwrap();
    assert!(!put("a", 2, None).await.unwrap());
    assert_eq!(
        value::<u32>(&store, "other").await,
        1,
        "a batch that fails writes nothing"
    );

    let racers = futures_util::future::try_join_all(
        (10..30).map(|value| put("a", value, Some(first.version))),
    )
    .await
    .unwrap();
    assert_eq!(racers.iter().filter(|won| **won).count(), 1);

    let mut batch = Batch::default();
    batch.delete("a");
    store.commit(batch).await.unwrap();
    assert!(!store.contains("a").await.unwrap() && put("a", 1, None).await.unwrap());
    assert!(
        !put("a", 3, Some(first.version)).await.unwrap(),
        "a version does not come back"
    );

    let mut batch = Batch::default();
    for n in 0..2500_u32 {
        batch.put(format!("list/{n:04}"), &n);
    }
    batch.put("list", &0).put("list0", &0).put("list/ü", &2500);
    store.commit(batch).await.unwrap();
    let mut listed: Vec<u32> = Vec::new();
    let mut next = Some(Scan::prefix("list/"));
    while let Some(scan) = next {
        let page = store.scan(scan.clone()).await.unwrap();
        listed.extend(page.iter().map(|record| record.decode::<u32>().unwrap()));
        next = scan.after(&page);
    }
    assert_eq!(store.keys("list/").await.unwrap().len(), 2501);
    assert_eq!(listed, (0..=2500).collect::<Vec<_>>());
    let version = store.get("list").await.unwrap().unwrap().version;
    let found = async |scan| {
        let found = store.scan(Scan { limit: 2, ..scan }).await.unwrap();
        assert!(
            found
                .iter()
                .all(|stored| stored.version == version && stored.key.starts_with("list/"))
        );
        found
            .iter()
            .map(|stored| stored.decode::<u32>().unwrap())
            .collect::<Vec<_>>()
    };

    assert_eq!(found(Scan::prefix("list/")).await, [0, 1]);
    assert_eq!(
        found(Scan {
            to: "list/0007".into(),
            backwards: true,
            ..Scan::prefix("list/")
        })
        .await,
        [6, 5]
    );

    assert!(found(Scan::prefix("none/")).await.is_empty());

    assert!(!store.contains("lis").await.unwrap());

    write(&store, "exact", 0.1 + 0.2).await;
    assert_eq!(value::<f64>(&store, "exact").await, 0.1 + 0.2);

    large_values_come_in_pages_of_a_bounded_size(&store).await;
}

/// Returns text of about this size, in which no two parts are alike.
pub fn text_of(bytes: usize) -> String {
    (0..bytes / 10).map(|n| format!("{n:09} ")).collect()
}

async fn large_values_come_in_pages_of_a_bounded_size(store: &Store) {
    let sizes = [100_000, 3 << 20, 10, 12 << 20, 10, 10, 5 << 20];
    let values = sizes.map(text_of);
    let mut batch = Batch::default();
    for (n, value) in values.iter().enumerate() {
        batch.put(format!("large/{n}"), value);
    }
    assert!(store.commit(batch).await.unwrap());

    let mut lengths = Vec::new();
    let mut read: Vec<String> = Vec::new();
    let mut next = Some(Scan::prefix("large/"));
    while let Some(scan) = next {
        let page = store.scan(scan.clone()).await.unwrap();
        lengths.push(page.len());
        read.extend(page.iter().map(|record| record.decode().unwrap()));
        next = scan.after(&page);
    }
    assert_eq!(lengths, [4, 3, 0]);
    assert!(read == values);

    write(store, "large/3", "small").await;
    assert_eq!(value::<String>(store, "large/3").await, "small");
    write(store, "large/2", &values[1]).await;
    assert!(value::<String>(store, "large/2").await == values[1]);
}

#[tokio::test]
async fn sqlite_keeps_the_contract() {
    let folder = tempfile::tempdir().unwrap();
    contract(Store::sqlite(&folder.path().join("store")).await.unwrap()).await;
}

#[tokio::test]
async fn a_store_of_a_later_format_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store");
    write(&Store::sqlite(&path).await.unwrap(), "format", FORMAT + 1).await;

    assert!(
        Store::sqlite(&path)
            .await
            .err()
            .unwrap()
            .to_string()
            .contains("use a newer release")
    );
}
