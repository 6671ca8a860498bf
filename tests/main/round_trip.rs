//! Whatever `COPY` writes reads back the same, or was refused.

use crate::dice::{Dice, cases};
use crate::scratch::Scratch;

struct Kind {
    sql_type: &'static str,
    /// Between bars, as SQL.
    values: &'static str,
    /// Whether a text file or a folder's name shows enough of the type.
    is_evident: bool,
}

const fn evident(sql_type: &'static str, values: &'static str) -> Kind {
    Kind { sql_type, values, is_evident: true }
}

const KINDS: [Kind; 16] = [
    evident("BIGINT", "0|-1|7|9007199254740993|9223372036854775807|-9223372036854775807"),
    evident("BIGINT UNSIGNED", "0|18446744073709551615|9223372036854775809"),
    evident("DOUBLE", "0.1|1|-2.5|1e300|5e-324|1e21|0.30000000000000004"),
    evident("DOUBLE", "1.5|'NaN'|'inf'|'-inf'"),
    evident("REAL", "0.1|16777216|-3"),
    evident("DECIMAL(38, 0)", "'12345678901234567890123456789'|1"),
    evident("BOOLEAN", "true|false"),
    evident("DATE", "'2024-02-29'|'0001-01-01'|'9999-12-31'|'1969-12-31'"),
    evident("TIMESTAMP(6)", "'2024-01-31 10:00:00.000001'|'0001-01-01 00:00:00'|'9999-12-31 23:59:59'"),
    evident("TIMESTAMP", "'2024-01-31 10:00:00.123456789'|'1969-12-31 23:59:59.5'"),
    evident(
        "VARCHAR",
        "'a'|'NA'|'null'|'x,y'|'say \"hi\"'|'a\nb'|'a\r\nb'|' é '|'a/b=c%20'|'#'|'\\'|'a;b'|'..'",
    ),
    evident("VARCHAR", "'007'|'00'|'12'|'0'"),
    evident("VARCHAR", "''|' '|'a'|'__HIVE_DEFAULT_PARTITION__'"),
    Kind {
        sql_type: "VARCHAR",
        values: "'1.50'|'+1'|'TRUE'|'NA'|' 1'|'2024-01-31 10:00:00'",
        is_evident: false,
    },
    Kind {
        sql_type: "DECIMAL(30, 10)",
        values: "'12345678901234567890.0123456789'|'-0.5'",
        is_evident: false,
    },
    evident("BYTEA", "'ab'|'0'"),
];

const NESTED: [Kind; 3] = [
    evident("BIGINT[]", "[1, NULL]|[9007199254740993]|make_array()"),
    evident("DOUBLE[]", "[0.5]|['NaN'::DOUBLE]"),
    evident("STRUCT<a BIGINT, b VARCHAR>", "{a: 1, b: ''}|{a: NULL, b: '007'}"),
];

fn value(dice: &mut Dice, kind: &Kind) -> String {
    let value = if dice.one_in(6) { "NULL" } else { dice.pick(&Vec::from_iter(kind.values.split('|'))) };
    format!("CAST({value} AS {})", kind.sql_type)
}

#[tokio::test]
async fn what_is_written_reads_back_the_same_or_is_refused() {
    let (mut written, mut refused, mut inferred) = (0, 0, 0);
    for mut dice in cases(300) {
        let scratch = Scratch::new();
        let format = dice.pick(&["CSV", "CSV", "JSON", "PARQUET", "ARROW"]);
        let kinds = Vec::from_iter(KINDS.iter().chain(if format == "CSV" { &NESTED[..0] } else { &NESTED }));
        let kinds = Vec::from_iter((0..1 + dice.below(3)).map(|_| dice.pick(&kinds)));
        let rows = Vec::from_iter((0..1 + dice.below(5)).map(|_| {
            let values = kinds.iter().zip(0..).map(|(kind, i)| format!("{} AS c{i}", value(&mut dice, kind)));
            format!("SELECT {}", Vec::from_iter(values).join(", "))
        }));
        let source = rows.join(" UNION ALL ");
        let expected = scratch.rows(&source).await;

        let is_partitioned = kinds.len() > 1 && dice.one_in(2);
        let keys =
            if is_partitioned { format!("PARTITIONED BY (c{})", kinds.len() - 1) } else { String::new() };
        let name =
            if is_partitioned { "$dir/out/".into() } else { format!("$dir/out.{}", format.to_lowercase()) };
        let copy = format!("COPY ({source}) TO '{name}' STORED AS {format} {keys}");
        if let Err(error) = scratch.try_rows(&copy).await {
            let message = error.to_string();
            assert!(
                message.contains("Cannot ") || message.contains("not yet supported"),
                "{copy}: {message}"
            );
            assert!(scratch.names("").is_empty(), "{copy}");
            refused += 1;
            continue;
        }
        written += 1;

        let list = |item: fn(usize, &str) -> String| {
            Vec::from_iter(kinds.iter().enumerate().map(|(i, kind)| item(i, kind.sql_type))).join(", ")
        };
        let columns = list(|i, sql_type| format!("c{i} {sql_type}"));
        let table =
            format!("CREATE EXTERNAL TABLE t ({columns}) STORED AS {format} {keys} LOCATION '{name}'");
        let found = scratch.try_rows(&format!("{table}; SELECT * FROM t")).await;
        assert_eq!(found.map_err(|error| error.to_string()), Ok(expected.clone()), "{copy}");

        // Without declared types a text file may be unclear, but it must not be misread.
        let casts = list(|i, sql_type| format!("CAST(c{i} AS {sql_type})"));
        let has_types = matches!(format, "PARQUET" | "ARROW") && !is_partitioned;
        if (has_types || kinds.iter().all(|kind| kind.is_evident))
            && let Ok(found) = scratch.try_rows(&format!("SELECT {casts} FROM '{name}'")).await
        {
            assert_eq!(found, expected, "{copy}");
            inferred += 1;
        }
    }
    println!("{written} written, of which {inferred} were also read without types; {refused} refused");
    assert!(written > 3 * refused && 3 * inferred > 2 * written);
}

#[tokio::test]
async fn a_null_key_gets_hives_folder() {
    let scratch = Scratch::new();
    let rows = "SELECT * FROM (VALUES (7, 1), (NULL, 2), (0, 3)) AS t (store, v)";
    scratch.rows(&format!("COPY ({rows}) TO '$dir/a/' STORED AS PARQUET PARTITIONED BY (store)")).await;
    let table =
        "CREATE EXTERNAL TABLE t (v INT, store INT) STORED AS CSV PARTITIONED BY (store) LOCATION '$dir/b/'";
    scratch.rows(&format!("{table}; INSERT INTO t (store, v) {rows}")).await;
    for folder in ["a", "b"] {
        assert_eq!(scratch.names(folder), ["store=0", "store=7", "store=__HIVE_DEFAULT_PARTITION__"]);
        assert_eq!(
            scratch.rows(&format!("SELECT v, store FROM '$dir/{folder}'")).await,
            ["1|7", "2|NULL", "3|0"]
        );
    }
}

#[tokio::test]
async fn what_a_format_cannot_hold_is_refused_by_name() {
    let scratch = Scratch::new();
    for (columns, target, cause) in [
        ("'NaN'::DOUBLE AS x", "a.json'", "\"x\" as JSON"),
        ("'' AS x", "a.csv'", "empty string"),
        ("'' AS x", "a.csv' OPTIONS ('null_value' 'NULL')", "empty string"),
        ("'NULL' AS x", "a.csv' OPTIONS ('null_value' 'NULL')", "holds 'NULL'"),
        ("map(['a'], [NULL::INT]) AS x", "a.json'", "a map's key"),
        ("NULL::INT AS x, NULL::INT AS y", "a.csv'", "blank line"),
        ("'ab'::BYTEA AS x", "a.csv'", "bytes"),
        ("'' AS x, 1 AS y", "a/' STORED AS CSV PARTITIONED BY (x)", "partition by \"x\""),
        ("* FROM range(1) AS a, range(1) AS b", "a.parquet'", "two columns named \"value\""),
    ] {
        scratch.fails(&format!("COPY (SELECT {columns}) TO '$dir/{target}"), &[cause]).await;
    }
    scratch.rows("COPY (SELECT '' AS x, 1 AS y) TO '$dir/a.csv' OPTIONS ('null_value' '')").await;
    assert_eq!(scratch.read("a.csv"), b"x,y\n,1\n");
}
