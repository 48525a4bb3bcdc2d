use super::*;

const ONE: &str = "1111111111111111111111111111111111111111";

fn target() -> Target {
    Target {
        repo: "acme/kernels".parse().ok(),
        ..Target::default()
    }
}

fn shown(reading: &Reading) -> String {
    let mut text = String::new();
    for item in &reading.items {
        let Item::Run(home, point) = item else {
            continue;
        };

        let meta = &point.meta;
        text += &format!(
            "{} {} {} {} {} on {}\n",
            home.name,
            meta.branch,
            meta.stage,
            meta.commit.sha.short(),
            meta.measured_at,
            meta.environment
        );

        for PointRow { label, value } in &point.rows {
            text += &format!(
                "  {} {} {value} {} {:?}{}\n",
                label.id,
                label.metric,
                label.unit,
                label.better,
                if label.secondary { " secondary" } else { "" }
            );
        }
    }

    reading
        .problems
        .iter()
        .fold(text, |text, problem| format!("{text}problem: {problem}\n"))
}

#[test]
fn a_data_js_gives_its_repository_suites_and_directions() {
    insta::assert_snapshot!(
        "data_js",
        shown(&read(
            include_str!("../../tests/history/data.js"),
            &Target::default()
        ))
    );
}

#[test]
fn a_table_reads_the_same_as_people_save_it() {
    let clean = shown(&read(
        &format!(
            "commit,date,name,batch,value,unit\n{ONE},2026-01-31T14:00:00Z,bert,8,1234.5,us\n"
        ),
        &target(),
    ));
    assert!(
        clean.ends_with(
            "2026-01-31T14:00:00Z on an unknown machine\n  bert batch=8 time 1234.5 us Lower\n"
        ),
        "{clean}"
    );

    let dates = [
        "31.01.2026 14:00",
        "1/31/2026 2:00 PM",
        "31/01/2026 14:00:00",
        "2026-01-31 15:00:00 +0100",
        "1769868000",
        "Sat Jan 31 08:00:00 2026 -0600",
    ];

    for date in dates {
        let text = format!(
            "Results\r\n\r\nSHA;Date;Benchmark;Params;Value;Unit\r\n;;;;;\r\n\
             {ONE};{date};bert;batch=8;1.234,5;µs\r\n"
        );
        assert_eq!(shown(&read(&text, &target())), clean, "{date}");
    }
}

#[test]
fn a_migraphx_folder_keeps_its_good_lines() {
    let commit = format!("commit {ONE}\nDate:   Fri Jan 30 10:00:00 2026 -0600\n");
    let read = |name, results| {
        shown(&migraphx::read(
            &migraphx::Folder {
                name,
                results,
                commit: &commit,
                rocm: "/opt/rocm-7.1.0",
            },
            &target(),
        ))
    };

    let run = "acme/kernels main perf 1111111 2026-01-31T07:30:00Z on ROCm 7.1.0\n  resnet50 \
        batch=64 total_time 19.63 ms Lower\n";
    assert_eq!(
        read("perf-2026-01-31-07-30", "resnet50,64,19.63\nbert,1,\n"),
        format!("{run}problem: results.csv:2: bert batch=1: the value is missing\n")
    );
    assert_eq!(
        read(
            "perf-2026-01-31-07-30",
            "Nightly\r\nName;Batch;Time\r\n\r\nresnet50;64;19,63\r\n"
        ),
        run
    );

    assert!(read("latest", "resnet50,64,19.63").contains("2026-01-30T16:00:00Z"));
}

#[test]
fn a_line_of_a_later_format_or_with_a_bad_row_is_named() {
    let table = format!("commit,date,name,value\n{ONE},2026-01-31,a,1\n{ONE},2026-01-31,b,2\n");
    let Item::Run(home, point) = read(&table, &target()).items.remove(0) else {
        panic!()
    };

    let line = lines::run(&home, &point);
    let text = [
        line.replace("\"format\":1", "\"format\":2"),
        line.replace("2.0", "\"x\""),
        line[..90].to_owned(),
    ]
    .concat();
    let output = shown(&read(&text, &Target::default()));

    let parts = [
        "  a value 1  Lower\n",
        "line 1: it has format 2",
        "line 2: row 2: ",
        "line 3: ",
    ];
    assert!(parts.iter().all(|part| output.contains(part)), "{output}");
}
