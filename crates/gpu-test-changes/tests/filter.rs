//! GitHub's `paths:` grammar.

#![allow(clippy::unwrap_used)]

use gpu_test_changes::Filter;

#[test]
fn patterns_match_as_on_github() {
    // Patterns, paths that match, and paths that do not.
    let table = [
        ("*", "README.md .env", "docs/a.md"),
        ("*.js", "app.js .js", "js/a.js app.jsx appxjs app.JS"),
        ("**", "a a/b/c .github/ci.yml", ""),
        ("**.js", "a.js src/js/a.js", "a.json"),
        ("*.jsx?", "p.js p.jsx", "p.jsxx p.jsy"),
        ("ab+c", "abc abbbc", "ac ab+c"),
        ("docs/*", "docs/a.md", "docs/m/a.md docs x/docs/a"),
        ("docs/**", "docs/a.md docs/m/a.md", "docs docs2/a"),
        ("docs/**/*.md", "docs/a.md docs/a/b/c.md", "docs.md docs/a.txt"),
        ("**/docs/**", "docs/a x/y/docs/z/a", "mydocs/a"),
        ("**/README.md", "README.md js/README.md", "xREADME.md"),
        ("**/*src/**", "a/src/x my-src/c/x", "src srcs/x"),
        ("**/migrate-*.sql", "migrate-1.sql db/sept/migrate-v1.sql", "migrate-/a.sql"),
        ("[CB]at", "Cat Bat", "cat at CBat"),
        ("v[0-9]+.[a-cX]?", "v1. v10.b v2.X", "v. v1.d v1.ab"),
        ("*.{c,h}", "a.{c,h}", "a.c a.h"),
        (r"c\+\+/\*\[1]", "c++/*[1]", "cc/a1"),
        ("(a|b)$^.py", "(a|b)$^.py", "a.py"),
        ("données/é?*", "données/é données/日本", "donnees/a"),
        ("é+", "é éé", "è"),
        ("a!b", "a!b", "ab"),
        (r"\!a", "!a", "a"),
        ("*.md !README.md", "hello.md", "README.md docs/a.md"),
        ("*.md !README.md README*", "hello.md README.md README.doc", "docs/a.md"),
        ("src/** !src/**/*.md", "src/a.py", "ci.yml src/a.md src/b/c.md"),
        ("!*.md **", "a.md", ""),
        ("!*.md", "", "a.md a.py"),
        ("", "", "a"),
    ];
    for (patterns, matching, others) in table {
        let filter = Filter::new(patterns.split_whitespace()).unwrap();
        for path in matching.split_whitespace() {
            assert!(filter.matches(path), "{patterns} should match {path}");
        }
        for path in others.split_whitespace() {
            assert!(!filter.matches(path), "{patterns} should not match {path}");
        }
    }
}

#[test]
fn a_line_break_in_a_name_is_a_character_like_any_other() {
    let filter = Filter::new(["src/**", "*.py", "a b"]).unwrap();
    assert!(["src/a\nb", "a\nb.py", "a b"].iter().all(|path| filter.matches(path)));
    assert!(!filter.matches("a.py\n"));
}

#[test]
fn the_last_pattern_that_matches_decides_however_many_there_are() {
    const PARTS: [&str; 8] = ["a", "b", "/", "*", "**", "**/", "a?", "[ab]+"];
    let mut random = fastrand::Rng::with_seed(3);
    let mut text = |parts: &[&'static str]| -> String {
        (0..random.usize(1..6)).map(|_| random.choice(parts).copied().unwrap()).collect()
    };
    for _ in 0..50 {
        let patterns: Vec<_> = (0..6).map(|_| text(&PARTS)).collect();
        let alone: Vec<_> =
            patterns.iter().map(|pattern| Filter::new([pattern]).unwrap()).collect();
        let signs = ["", "!"].iter().cycle();
        let together =
            Filter::new(signs.zip(&patterns).map(|(sign, pattern)| format!("{sign}{pattern}")));
        let together = together.unwrap();
        for path in (0..50).map(|_| text(&PARTS[..3])) {
            let last = alone.iter().rposition(|filter| filter.matches(&path));
            let expected = last.is_some_and(|index| index % 2 == 0);
            assert_eq!(together.matches(&path), expected, "{patterns:?} on {path}");
        }
    }
}

#[test]
fn a_bad_pattern_is_named_with_its_fault() {
    for (pattern, fault) in [
        ("", "empty"),
        ("!", "empty"),
        ("?.py", "none to repeat"),
        ("*+", "none to repeat"),
        ("c++/**", r"`\+` is a plain `+`"),
        ("[abc", "never closed"),
        ("[]", "letters, digits"),
        ("[!a]", "letters, digits"),
        ("[z-a]", "rising ranges"),
        ("[A-z]", "rising ranges"),
        ("src\\", "escapes nothing"),
        ("src/**\ntests/**\n", "line break"),
    ] {
        let message = Filter::new(["ok", pattern]).unwrap_err().to_string();
        assert!(message.contains(&format!("`{pattern}`")) && message.contains(fault), "{message}");
    }
}

#[test]
fn a_pattern_that_is_probably_mistaken_gets_a_warning() {
    let of_other_syntaxes = ["^src/.*", "*.py$", "src/**|lib/**", r"src\**", r"src\gemm.py"];
    for pattern in ["./src/**", "/src/**", "src/", "src/**/", "*.{py,cu}", "!docs/**"]
        .iter()
        .chain(&of_other_syntaxes)
    {
        assert_eq!(Filter::new([pattern]).unwrap().warnings().len(), 1, "{pattern}");
    }
    assert!(Filter::new(["{{name}}/**", ".github/**", "!*.md"]).unwrap().warnings().is_empty());
    for (regex, count) in [
        ("^./src/", 1),
        (r"^\./src/", 1),
        ("^/src", 1),
        (r"src/\|lib/", 1),
        ("^src,^lib", 1),
        ("^src/[^/]+$", 0),
    ] {
        assert_eq!(Filter::regex(regex).unwrap().warnings().len(), count, "{regex}");
    }
}

#[test]
fn a_regular_expression_is_found_anywhere_in_a_path() {
    let regex = "src/pytorch_lightning|requirements/pytorch|examples/pl_*";
    let filter = Filter::regex(regex).unwrap();
    assert!(filter.matches("old/src/pytorch_lightning/a.py") && filter.matches("examples/plot.py"));
    assert!(!filter.matches("src/lightning_app/a.py"));

    let both = Filter::new(["setup.py", "!**.md"]).unwrap().or_regex("^src").unwrap();
    assert_eq!(
        ["setup.py", "src/a", "src/a.md"].map(|path| both.matches(path)),
        [true, true, false]
    );

    let message = Filter::regex("a(b").unwrap_err().to_string();
    assert_eq!(message, "bad regular expression `a(b`: unclosed group");
}
