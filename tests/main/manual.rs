//! Runs the manual's SQL examples. Its Rust examples are doctests.

use std::path::Path;

use crate::command::bowyer;
use crate::scratch::Scratch;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn pages() -> impl Iterator<Item = (String, String)> {
    let names = std::fs::read_dir(Path::new(ROOT).join("docs")).unwrap();
    let names = names.map(|entry| format!("docs/{}", entry.unwrap().file_name().display()));
    let names = names.filter(|name| name.ends_with(".md")).chain(["README.md".into()]);
    names.map(|name| (name.clone(), std::fs::read_to_string(Path::new(ROOT).join(name)).unwrap()))
}

/// A page's examples are one script, in a folder of its own.
#[test]
fn the_sql_examples_run() {
    // A test in `examples` runs this one, which takes a while.
    let flights = include_str!("../../examples/flights.sql").replace(" OR REPLACE", "");
    let mut examples = 0;
    for (name, page) in pages() {
        let blocks = page.split("```sql\n").skip(1).map(|rest| rest.split("```").next().unwrap());
        let blocks = Vec::from_iter(blocks.filter(|block| !flights.contains(block)));
        let scratch = Scratch::new();
        std::os::unix::fs::symlink(Path::new(ROOT).join("testdata"), scratch.path("testdata")).unwrap();
        let output = bowyer(&scratch, &blocks).output().unwrap();
        assert!(output.status.success(), "{name}: {}", String::from_utf8_lossy(&output.stderr));
        examples += blocks.len();
    }
    assert!(examples >= 10, "{examples}");
}

#[test]
fn links_lead_to_files_and_headings() {
    for (name, page) in pages() {
        let links = page.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let own = Path::new(ROOT).join(&name);
            let target = if file.is_empty() { own } else { own.with_file_name(file) };
            assert!(target.exists(), "{name}: {link}");
            if !heading.is_empty() {
                let text = std::fs::read_to_string(target).unwrap().to_lowercase().replace(' ', "-");
                assert!(text.contains(&format!("#-{heading}\n")), "{name}: {link}");
            }
        }
    }
}

#[test]
fn each_difference_from_datafusion_names_a_test() {
    let sources =
        ["tests/main", "tests/main/cluster"].map(|folder| std::fs::read_dir(Path::new(ROOT).join(folder)));
    let sources = sources.into_iter().flat_map(Result::unwrap);
    let sources: String =
        sources.filter_map(|entry| std::fs::read_to_string(entry.unwrap().path()).ok()).collect();
    let rows =
        include_str!("../../docs/datafusion.md").lines().filter(|line| line.matches(" |").count() == 5);
    let tests =
        Vec::from_iter(rows.flat_map(|row| row.rsplit('|').nth(1).unwrap().split('`').skip(1).step_by(2)));
    assert!(tests.len() > 30, "{tests:?}");
    for test in tests {
        assert!(sources.contains(&format!("fn {test}()")), "{test}");
    }
}
