//! What is masked, and what is left alone. `tests/reports/test_secrets.py` has real pytest print them.

use gpu_test_ci::{Secrets, declared_secrets};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const TOKEN: &str = "hf_AbCdEfGhIjKlMnOpQrStUvWxYz01234567";

fn masked(name: &str, value: &str, text: &str) -> String {
    Secrets::in_environment([(name, value)]).mask(text).into()
}

#[test]
fn only_names_that_say_so_are_secret() {
    let is_secret = |name| masked(name, "0123456789", "0123456789") == "***";
    for name in
        ["HF_TOKEN", "PGPASSWORD", "AWS_SECRET_ACCESS_KEY", "DB_PASS", "GH_PAT", "MYSQL_PWD"]
    {
        assert!(is_secret(name), "{name}");
    }
    for name in ["TOKENIZERS_PARALLELISM", "PATH", "PWD", "OLDPWD", "BYPASS", "BUILDKITE_STEP_KEY"]
    {
        assert!(!is_secret(name), "{name}");
    }
    for name in ["DATABASE_AUTH", "SLACK_WEBHOOK_URL", "SESSION_COOKIE"] {
        assert_eq!(masked(name, "0123456789abcdef", "0123456789abcdef"), "***", "{name}");
        assert_eq!(masked(name, "disabled", "disabled"), "disabled", "{name}");
    }
    let told = [("A_CONNECTION", "0123456789"), ("BUILDKITE_REDACTED_VARS", "B, *_CONNECTION")];
    assert_eq!(Secrets::in_environment(told).mask("0123456789"), "***");
}

#[test]
fn overlapping_secrets_leave_no_part_of_either() {
    let secrets = Secrets::in_environment([("A_KEY", "abcdefgh"), ("B_KEY", "efghijkl")]);
    assert_eq!(secrets.mask("<abcdefghijkl> <abcdefgh>"), "<***> <***>");
    assert_eq!(secrets.mask_id("t[abcdefgh-efghijkl]"), "t[***A_KEY***-***B_KEY***]");
}

#[test]
fn each_line_of_a_value_is_masked_and_short_values_are_not() {
    let secrets =
        Secrets::in_environment([("SSH_KEY", "first-line\r\nsecond-line\n"), ("KEY", "1")]);
    assert_eq!(secrets.mask("1 second-line"), "1 ***");
}

#[test]
fn the_password_of_a_url_is_a_secret_whatever_the_variable_is_called() {
    let url = "https://ci:p%40ssw0rd@pypi.test/simple";
    assert_eq!(masked("INDEX", url, url), "https://ci:***@pypi.test/simple");
    assert_eq!(masked("INDEX", url, "p@ssw0rd"), "***");
    assert_eq!(masked("INDEX", "a://ci:pw@b", "pw a://ci:pw@b"), "pw a://***b");
    assert_eq!(masked("INDEX", "a://ci:pa/s@sw0rd@b/c", "pa/s@sw0rd"), "***");
    for public in ["ssh://git@host/repo", "https://host:8080/packages/torch@version"] {
        assert_eq!(masked("INDEX", public, public), public);
    }
}

#[test]
fn pieces_are_masked_beside_a_cut_or_if_they_are_random() {
    assert_eq!(masked("A_KEY", TOKEN, "'hf_AbCdE...1234567' hf_AbCdE"), "'***...***' hf_AbCdE");
    assert_eq!(masked("A_KEY", TOKEN, "- Yz01234567x"), "- ***x");
    assert_eq!(masked("A_KEY", "abc.def.ghi.jkl", "abc.def....ghi.jkl"), "***..***");
    let path = "/home/runner/work/tiles/key.json";
    assert_eq!(
        masked("A_KEY", path, "/home/runner/work/tiles/a.py"),
        "/home/runner/work/tiles/a.py"
    );
}

#[test]
fn a_repetitive_secret_takes_linear_time() {
    let text = "a-".repeat(50_000);
    assert_eq!(masked("A_KEY", &format!("{text}b"), &text), "***");
}

#[test]
fn a_cut_that_pytest_does_not_mark_is_known_by_its_line() {
    let wrapped = "E   +  'word purple monkey '\nE   +  'dishwasher lima',\n";
    let phrase = "purple monkey dishwasher lima";
    assert_eq!(masked("A_KEY", phrase, wrapped), "E   +  'word ***'\nE   + ***',\n");
    let diff = "E   - b4dor-x3@b\nE   + a:Tr0ub4d\nTr0ub4d";
    assert_eq!(masked("A_KEY", "Tr0ub4dor-x3", diff), "E   - ***@b\nE   + a:***\nTr0ub4d");
}

#[test]
fn a_password_is_found_in_a_query_and_in_a_connection_string() {
    for value in ["pg://db/app?user=a&password=open%21sesame", "host=db password=open!sesame"] {
        assert_eq!(masked("DSN", value, "open!sesame at db"), "*** at db");
    }
    assert_eq!(masked("OPTIONS", "--sort-key=duration", "duration"), "duration");
}

#[test]
fn neither_a_stray_byte_nor_the_colour_reset_of_tmux_hides_a_secret() {
    assert_eq!(masked("A_KEY", "s\u{fffd}same-ouvre", r"s\udce9same-ouvre"), r"s\udce9***");
    assert_eq!(masked("A_KEY", "correct-horse", "correct\x1b[m\x0f-horse"), "***");
}

#[test]
fn each_hosts_way_of_declaring_a_secret_is_known() {
    let log = "::add-mask::a\n  ::ADD-MASK::b%25\r\n##[add-mask]c\nx ##vso[task.setsecret]d\n\
        ##vso[task.setvariable variable=t;isSecret=true;]e\n##vso[task.setvariable variable=t]public\n\
        + echo ::add-mask::0123456789\nprint(f'::add-mask::{the_token}')\n::add-mask:: \n";
    assert_eq!(declared_secrets(log), ["a", "b%25", "b%", "c", "d", "e", "0123456789"]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_secret_is_gone_from_any_text_and_nothing_panics(
        secret in "[A-Z]{4}[A-Zé模\\\\'\".]{4,20}[A-Z]{4}",
        around in "(é|模|\\\\|'|\\.\\.\\.|…|\x1b|\\[|m|1){0,9}",
        colour_at in 0..4_usize,
    ) {
        let mut printed = format!("{secret:?}");
        printed.insert_str(colour_at + 1, "\x1b[01;31m\x1b[K");
        let text = masked("A_KEY", &secret, &format!("{around} {printed} {around}"));
        let left = text.replace("\x1b[K", "");
        prop_assert!(!left.contains(char::is_uppercase), "{}", text);
    }
}
