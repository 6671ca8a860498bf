//! CSV as people save it: the clean file's table, or an error with the statement that reads it.

use crate::scratch::Scratch;

const CLEAN: &str = "city,price,rooms\nOslo,1.5,3\nBonn,-20.25,\nRome,,4\n";
const ROWS: [&str; 3] = ["Bonn|-20.25|NULL", "Oslo|1.5|3", "Rome|NULL|4"];

async fn read(content: &str) -> Vec<String> {
    let scratch = Scratch::new();
    scratch.write("a.csv", content);
    scratch.rows("SELECT * FROM '$dir/a.csv'").await
}

/// Checks that the file is refused for `cause`, and gives the rows under each statement that the error offers.
async fn offered(content: impl AsRef<[u8]>, cause: &str) -> Vec<Vec<String>> {
    let scratch = Scratch::new();
    scratch.write("it's.csv", content);
    let message = scratch.fails("SELECT * FROM '$dir/it''s.csv'", &["it's.csv", cause]).await;
    let mut tables = Vec::new();
    for statement in message.lines().filter(|line| line.trim().starts_with("CREATE EXTERNAL TABLE")) {
        let query = format!("DROP TABLE IF EXISTS t; {statement} SELECT * FROM t");
        tables.push(scratch.try_rows(&query).await.unwrap_or_default());
    }
    tables
}

#[tokio::test]
async fn spreadsheet_habits_give_the_clean_table() {
    let semicolons = CLEAN.replace(',', ";");
    for content in [
        CLEAN.into(),
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.trim_end().into(),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', "|"),
        CLEAN.replace(',', ", "),
        CLEAN.replace('\n', ",\n"),
        CLEAN.replace(",,", ",NA,").replace(",\n", ",#N/A\n"),
        semicolons.replace('.', ","),
        format!("sep=;\r\n{}", semicolons.replace('\n', "\r\n")),
        format!("\u{feff}Flats for sale\n\n{CLEAN}"),
        format!("Flats for sale\n{}", CLEAN.trim_end()),
        format!("Flats for sale,,\n,,\n{CLEAN}"),
        format!("{CLEAN},,\n , ,\n"),
        CLEAN.replace('\n', "\n,,\n"),
        CLEAN.replace('\n', "\n \n"),
        semicolons,
    ] {
        let scratch = Scratch::new();
        scratch.write("a.csv", &content);
        assert_eq!(scratch.rows("SELECT * FROM '$dir/a.csv'").await, ROWS, "{content:?}");
        assert_eq!(scratch.columns("'$dir/a.csv'").await, ["city Utf8", "price Float64", "rooms Int64"]);
        assert_eq!(scratch.rows("SELECT count(*) FROM '$dir/a.csv'").await, ["3"]);
    }
}

#[tokio::test]
async fn types_come_from_every_row() {
    let scratch = Scratch::new();
    scratch.write("a.csv", format!("id,late,mixed\n{}1,7,0.5\n", "1,,2\n".repeat(20_000)));
    assert_eq!(
        scratch.rows("SELECT sum(late), min(mixed), count(*) FROM '$dir/a.csv'").await,
        ["7|0.5|20001"]
    );
}

#[tokio::test]
async fn values_are_kept_as_they_are() {
    assert_eq!(read("id\n12345678901234567890123\n1\n").await, ["1", "12345678901234567890123"]);
    assert_eq!(read("note,x\n\"a\nb, c\",1\n\"d\ne\",2\n").await, ["a\nb, c|1", "d\ne|2"]);
    assert_eq!(read("tags\na|b\nc|d\ne\nf\n").await, ["a|b", "c|d", "e", "f"]);
    assert_eq!(read("x,x,\n1,2,3\n").await, ["1|2|3"]);
    assert_eq!(read("x,y\n+1,inf\n2,NaN\n").await, ["1|inf", "2|NaN"]);
    assert_eq!(
        read("at\n2024-01-31\n2024-02-01 10:00:00.5\n").await,
        ["2024-01-31T00:00:00", "2024-02-01T10:00:00.500"]
    );
    assert_eq!(read("land,2019,2020,2021\nx,1,5,9\n").await, ["x|1|5|9"]);
    assert!(read("x,y\n").await.is_empty());
    assert!(read("x,y\n,\n").await.is_empty());
    assert_eq!(read("x,y\n,\n1,\n,\n,2\nNA,NA\n").await, ["1|NULL", "NULL|2", "NULL|NULL"]);
    assert_eq!(read("x\n1\n\"\"\n").await, ["1", "NULL"]);
}

#[tokio::test]
async fn dates_are_dates_however_they_are_shown() {
    for dates in [
        "31/01/2024\n01/02/2024",
        "1/31/2024\n2/1/2024",
        "1/31/24\n2/1/24",
        "31.01.2024\n01.02.2024",
        "2024/01/31\n2024/02/01",
        "31 Jan 2024\n1 February 2024",
        "31-Jan-24\n 1-Feb-24 ",
        "\"Jan 31, 2024\"\n\"Feb 1, 2024\"",
    ] {
        assert_eq!(
            read(&format!("day\n{dates}\nNA\n")).await,
            ["2024-01-31", "2024-02-01", "NULL"],
            "{dates}"
        );
    }
    assert_eq!(read("at,due\n1/31/2024 1:05 PM,2/1/2024\n").await, ["2024-01-31T13:05:00|2024-02-01"]);
    assert_eq!(read("day\n2024-01-3x\n").await, ["2024-01-3x"]);
    assert_eq!(read("until\n9999-12-31 00:00:00\n").await, ["9999-12-31T00:00:00"]);
    assert_eq!(read("version\n1.2.10\n").await, ["1.2.10"]);
    assert_eq!(read("note\n31/01/2024\nsoon\n").await, ["31/01/2024", "soon"]);
    let tables = offered("day\n01/02/2024\n", "two ways: line 2 has '01/02/2024'").await;
    assert_eq!(tables, [["2024-02-01"], ["2024-01-02"], ["01/02/2024"]]);
}

#[tokio::test]
async fn a_word_in_a_text_column_is_text_whatever_the_other_columns_hold() {
    assert_eq!(read("sex,mass\nmale,1\nNA,NA\n").await, ["NA|NULL", "male|1"]);
    assert_eq!(read("sex,mass\nmale,1\nNA,2\n").await, ["NA|2", "male|1"]);
    assert_eq!(read("region,mass\nNA,1\nNA,NA\n").await, ["NA|1", "NA|NULL"]);
}

#[tokio::test]
async fn digits_that_no_number_would_keep_are_text() {
    assert_eq!(read("code,n\n\"01234\",1\n1234,2\n00501,3\n").await, ["00501|3", "01234|1", "1234|2"]);
    assert_eq!(read("id\n12e345\n1e3\n").await, ["12e345", "1e3"]);
    let long = "1234567890".repeat(4);
    assert_eq!(read(&format!("id\n{long}\n")).await, [long]);
    assert_eq!(read("x\n0\n0.5\n100000000000000000000\n").await, ["0.0", "0.5", "1e20"]);
    let tables = offered("id\n0.5\n9007199254740993\n", "too long for a float: line 3").await;
    assert_eq!(tables, [["0.5", "9007199254740993"]]);

    let scratch = Scratch::new();
    scratch.write("a.csv", "zip\n10001\n");
    scratch.write("b.csv", "zip\n02134\n");
    assert_eq!(scratch.rows("SELECT zip FROM '$dir'").await, ["02134", "10001"]);
}

#[tokio::test]
async fn times_keep_their_year_and_their_zone() {
    assert_eq!(
        read("t\n31/12/9999 23:59\n13/01/1900 10:30\n").await,
        ["1900-01-13T10:30:00", "9999-12-31T23:59:00"]
    );
    assert_eq!(read("t\n9999-12-31 23:59:59.9999999\n").await, ["9999-12-31T23:59:59.999999"]);
    assert_eq!(read("t\n2024-01-31 00:00:00.123456789\n").await, ["2024-01-31T00:00:00.123456789"]);
    assert_eq!(
        read("t\n2024-01-31T10:00:00+02:00\n2024-01-31 10:00:00Z\n").await,
        ["2024-01-31T08:00:00Z", "2024-01-31T10:00:00Z"]
    );
    offered("t\n2024-01-31T10:00:00+02:00\n2024-01-31T10:00:00\n", "with and without a zone: line 3").await;
}

#[tokio::test]
async fn stray_quotes_lose_no_rows() {
    let tables = offered("id\ttitle\tn\n1\t\"Big one\t5\n2\ta 12\" pipe\t7\n", "quote on line 2").await;
    assert_eq!(tables[0], ["1|\"Big one|5", "2|a 12\" pipe|7"]);
    let tables = offered("id,title,n\n1,\"Big,5\n2,pipe 12\",7\n", "lines that look like rows").await;
    assert_eq!(tables, [&["1|\"Big|5", "2|pipe 12\"|7"][..], &["1|Big,5\n2,pipe 12|7"]]);
    assert_eq!(offered("id,title\n1,\"a \\\"b\\\" c\"\n", "quote on line 2").await[1], ["1|a \"b\" c"]);
    assert_eq!(
        read("\u{feff}\"id\",title\n1,12\" pipe\n2,\"a \"\"b\"\"\"\n").await,
        ["1|12\" pipe", "2|a \"b\""]
    );
}

#[tokio::test]
async fn comments_end_with_any_line_end() {
    for line_end in ["\n", "\r\n", "\r"] {
        let scratch = Scratch::new();
        scratch.write("a.csv", format!("# from,\"the\" shop\n{CLEAN}# end\n").replace('\n', line_end));
        let table = "CREATE EXTERNAL TABLE t STORED AS CSV LOCATION '$dir/a.csv' OPTIONS (comment '#')";
        assert_eq!(scratch.rows(&format!("{table}; SELECT * FROM t")).await, ROWS, "{line_end:?}");
    }
}

#[tokio::test]
async fn an_unclear_file_is_refused_with_statements_that_read_it() {
    let tables = offered("k;x\na;1,500\nb;2\n", "line 2 has '1,500'").await;
    assert_eq!(tables, [["a|1.5", "b|2.0"], ["a|1500", "b|2"], ["a|1,500", "b|2"]]);
    let tables = offered("k;x\r\na;0,5\r\nb;1.234,5\r\n", "line 3 has '1.234,5'").await;
    assert_eq!(tables[0], ["a|0.5", "b|1234.5"]);
    let tables =
        offered("k,x\na,1\nb,2\nc,n.a.\n", "column \"x\" holds numbers, but line 4 has 'n.a.'").await;
    assert_eq!(tables, [["a|1", "b|2", "c|NULL"], ["a|1", "b|2", "c|n.a."]]);
    assert_eq!(offered("k,x\na,$5\nb,$6\n", "'$5'").await, [["a|$5", "b|$6"]]);
    assert_eq!(offered("a,5\nb,6\n", "looks like data").await, [&["a|5", "b|6"][..], &["b|6"]]);
    assert_eq!(offered("k,x\na,1\nb\n", "line 3 has 1 fields").await, [["a|1", "b|NULL"]]);
    for line_end in ["\n", "\r\n"] {
        let with_total = format!("{CLEAN}Total,-18.75,7\n,,\n").replace('\n', line_end);
        let tables = offered(with_total, "line 5 looks like a row of totals").await;
        assert_eq!((&tables[0][..], tables[1].len()), (&ROWS.map(String::from)[..], 4));
    }
    assert_eq!(offered(format!("Exported,today\n{CLEAN}"), "line 2 has 3 fields").await, [ROWS]);
    assert_eq!(offered(format!("Exported,today,\n{CLEAN}"), "unnamed").await[0], ROWS);
}

#[tokio::test]
async fn a_broken_file_is_refused_by_line() {
    offered("x,note\n1,\"open\n2,b\n3,c\n", "quote that opens on line 2").await;
    offered(b"x,city\n1,Bonn\n2,K\xf6ln\n", "line 3 is not UTF-8").await;
    offered("x,y\n1,5,2\n3,5,4\n", "line 2 has 3 fields").await;
}

#[tokio::test]
async fn each_file_of_a_table_has_its_own_dialect() {
    let scratch = Scratch::new();
    scratch.write("a.csv", "x,y\n1,2\n");
    scratch.write("b.tsv", "y\tx\n0,5\tNA\n");
    scratch
        .rows("COPY (SELECT 3 AS x, 4 AS y) TO '$dir/c.csv.gz' STORED AS CSV OPTIONS (compression gzip)")
        .await;
    assert_eq!(scratch.rows("SELECT x, y FROM '$dir'").await, ["1|2.0", "3|4.0", "NULL|0.5"]);
}

#[tokio::test]
async fn declared_columns_go_by_position_unless_the_header_names_them() {
    let scratch = Scratch::new();
    scratch.write("a.txt", "zip;amount\n02134;1,5\nNA;NA\n");
    scratch
        .rows("CREATE EXTERNAL TABLE t (a VARCHAR, b DECIMAL(5, 2)) STORED AS CSV LOCATION '$dir/a.txt'")
        .await;
    assert_eq!(scratch.rows("SELECT * FROM t").await, ["02134|1.50", "NA|NULL"]);
    scratch
        .rows("CREATE EXTERNAL TABLE v (amount DOUBLE, zip INT) STORED AS CSV LOCATION '$dir/a.txt'")
        .await;
    assert_eq!(scratch.rows("SELECT * FROM v").await, ["1.5|2134", "NULL|NULL"]);
    let misspelt = "CREATE EXTERNAL TABLE u STORED AS CSV LOCATION '$dir/a.txt' OPTIONS (skip_row '1')";
    scratch.fails(misspelt, &["skip_row"]).await;
}

#[tokio::test]
async fn semicolons_and_decimal_commas_train_the_clean_files_model() {
    let scratch = Scratch::new();
    scratch.rows("COPY (SELECT carat, depth, cut, price FROM 'testdata/diamonds.parquet' LIMIT 3000) TO '$dir/clean.csv'").await;
    let clean = String::from_utf8(scratch.read("clean.csv")).unwrap();
    scratch.write("saved.csv", clean.replace(',', ";").replace('.', ",").replace('\n', "\r\n"));
    for name in ["clean", "saved"] {
        let options = "OPTIONS (label = 'price', n_estimators = 5)";
        scratch.rows(&format!("CREATE MODEL {name} {options} AS SELECT * FROM '$dir/{name}.csv'")).await;
    }
    let agreeing = "SELECT count(*) FROM '$dir/clean.csv' WHERE predict('clean') = predict('saved')";
    assert_eq!(scratch.rows(agreeing).await, ["3000"]);
}
